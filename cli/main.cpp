// Parses kubectl-tensor's command line, and answers the shell's requests for completion.

#include <csignal>

#include <CLI/CLI.hpp>

#include "cli/cluster/session.hpp"
#include "cli/commands.hpp"
#include "cli/manifest/manifest.hpp"
#include "cli/output.hpp"
#include "lib/support/text.hpp"

namespace tensor::cli {
namespace {

using Words = std::vector<std::string>;

constexpr int exit_failure = 1;
constexpr int exit_usage = 2;

constexpr const char* bash_completion = R"sh(_kubectl_tensor() {
  COMPREPLY=($(kubectl-tensor __complete "${COMP_WORDS[@]:1:$COMP_CWORD}" | grep -v "^:"))
}
complete -o default -F _kubectl_tensor kubectl-tensor
)sh";

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", TENSOR_VERSION);
    app_.fallthrough()->require_subcommand(0, 1);
    app_.option_defaults()->take_last();
    app_.add_option("-n,--namespace", options_.ns, "Else the context's namespace");
    app_.add_option("--context", options_.config.context, "The kubeconfig's context to use");
    app_.add_option("--kubeconfig", options_.config.kubeconfig,
                    "Else KUBECONFIG, or ~/.kube/config");
    add_duration(app_, "--request-timeout", options_.request_timeout, "For each request; 15s");
    app_.footer("Every command takes -n, --context, --kubeconfig and --request-timeout.");
    add_inspecting();
    add_changing();
    add_rollout();
    add_offline();
    add(app_, "completion", "Print a completion script for kubectl-tensor", print_completion)
        .add_option("shell", options_.output)
        ->required()
        ->check(choice("shell", {"bash", "zsh"}));
  }

  int run(Words words) {
    try {
      std::ranges::reverse(words);
      app_.parse(words);
    } catch (const CLI::Success& success) {
      return app_.exit(success);
    } catch (const CLI::ParseError& error) {
      tell("error", explain(error));
      return exit_usage;
    }
    const auto& command = chosen();
    if (!actions_.contains(&command)) {
      std::cerr << app_.help();
      return exit_usage;
    }
    if (options_.request_timeout == Duration(0)) options_.request_timeout = std::chrono::days(1);
    actions_.at (&command)(options_);
    return 0;
  }

  // Prints completions as kubectl expects: the last word's candidates, then whether to offer files.
  void complete(Words words) {
    std::erase(words, "=");  // bash splits --flag=value there.
    if (words.empty()) words.emplace_back();
    const auto typed = words.back();
    words.pop_back();
    Words found;
    try {
      found = candidates(words, typed.starts_with('-'));
    } catch (const std::exception&) {
      found.clear();  // A prompt is no place for errors.
    }
    for (const auto& word : found) {
      if (word.starts_with(typed)) say(word);
    }
    say(found.empty() ? ":0" : ":4");
  }

 private:
  using Action = void (*)(const Options&);

  static void print_completion(const Options& options) {
    if (options.output == "zsh") print("autoload -U +X bashcompinit && bashcompinit\n");
    print(bash_completion);
  }

  CLI::App& add(CLI::App& parent, const char* name, const char* help, Action action) {
    auto* command = parent.add_subcommand(name, help);
    actions_[command] = action;
    return *command;
  }

  // Adds a command on one TensorCluster, and on a job of it where `job_help` is given.
  CLI::App& add_live(CLI::App& parent, const char* name, const char* help, Action action,
                     const char* job_help = nullptr) {
    auto& command = add(parent, name, help, action);
    command.add_option("NAME", options_.name, "The TensorCluster")->required();
    if (job_help != nullptr) command.add_option("JOB,--job", options_.job, job_help);
    return command;
  }

  static CLI::Validator choice(const std::string& what, const Words& choices) {
    return {[=](const std::string& word) -> std::string {
              if (std::ranges::find(choices, word) != choices.end()) return "";
              return "the " + what + " must be " + join(choices, " or ");
            },
            join(choices, "|"), "choice"};
  }

  void add_output(CLI::App& command, const Words& formats, const char* help) {
    command.add_option("-o,--output", options_.output, help)->check(choice("format", formats));
  }

  void add_file(CLI::App& command, const char* help) {
    command.add_option("-f,--filename", options_.file, help)
        ->required()
        ->multi_option_policy(CLI::MultiOptionPolicy::Throw);
  }

  // Adds a flag for a decimal number. CLI11 itself would read 010 as 8.
  template <class Target>
  static CLI::Option* add_number(CLI::App& command, const std::string& flag, Target& target,
                                 int least, int most, const char* help) {
    const auto read = [=, &target](const std::string& text) {
      const auto number = parse_integer(text);
      if (!number || number < least || number > most) {
        throw CLI::ValidationError(flag, "must be a whole number from " + std::to_string(least) +
                                             " to " + std::to_string(most));
      }
      target = static_cast<int>(*number);
    };
    return command.add_option_function<std::string>(flag, read, help)->type_name("N");
  }

  static void add_duration(CLI::App& command, const std::string& flag, Duration& target,
                           const char* help) {
    const auto read = [flag, &target](const std::string& text) {
      // A number with no unit means seconds.
      const bool is_bare = text.find_last_of("0123456789") == text.size() - 1;
      const auto duration = parse_duration(is_bare ? text + "s" : text);
      if (!duration) throw CLI::ValidationError(flag, "must be a duration such as 30s or 1h30m");
      target = *duration;
    };
    command.add_option_function<std::string>(flag, read, help)->type_name("DURATION");
  }

  void add_inspecting() {
    auto& show = add_live(app_, "status", "Show jobs, tasks, clients and their trainings", status);
    show.add_flag("-w,--watch", options_.watch, "Keep showing changes");
    add_output(show, {"json", "yaml", "wide"}, "Else a table");

    auto& tunnel = add_live(app_, "forward", "Keep a local port open to the gateway", forward);
    add_number(tunnel, "--port", options_.port, 0, 65535,
               "On 127.0.0.1; 8080, or 0 for a free one");
    tunnel.add_option("--tls", options_.tls_folder, tls_folder)->type_name("FOLDER");

    auto& cut = add_live(app_, "disconnect", "End one client's work, and tell it so", disconnect);
    cut.add_option("CLIENT", options_.client, "As `status` lists it, or a run's name")->required();
    cut.add_option("--tls", options_.tls_folder, tls_folder)->type_name("FOLDER");

    auto& log = add_live(app_, "logs", "Print the logs of a job's tasks", logs,
                         "JOB, JOB/INDEX or gateway; else every task");
    auto& flags = options_.logs;
    auto* follow = log.add_flag("-f,--follow", flags.follow, "Keep printing, new tasks' too");
    log.add_flag("-p,--previous", flags.previous, "From before the last restart")->excludes(follow);
    log.add_flag("--timestamps", flags.timestamps, "Lead each line with its time");
    log.add_option("-c,--container", flags.container, "Else tensorflow");
    add_number(log, "--tail", flags.tail, -1, 1'000'000'000, "Only each task's last lines");
    add_duration(log, "--since", flags.since, "Only lines this recent");
    add_number(log, "--max-log-requests", flags.max_requests, 1, topology::max_tasks,
               "The most tasks to follow; 50");

    auto& record = add_live(app_, "ops", "Record workers for a moment, and list their ops", ops,
                            "JOB or JOB/INDEX; else every Native task");
    add_duration(record, "--duration", options_.ops.duration, "How long to record; 2s");
    record.add_flag("--log", options_.ops.in_order, "List each run of an op, in order");
    record.add_option("--save", options_.ops.folder, "Write traces for TensorBoard and Perfetto")
        ->type_name("DIR");
    record.add_option("--tls", options_.tls_folder, tls_folder)->type_name("FOLDER");
    add_output(record, {"json", "wide"}, "Else a table of the costliest");

    auto& def = add_live(app_, "serverdef", "Print a task's TensorFlow ServerDef", serverdef);
    def.add_option("TASK", options_.job, "JOB/INDEX")->required();
    def.add_flag("--full", options_.full, "List every task, not this one alone");
    add_output(def, {"json", "text", "binary"}, "Else json");
  }

  void add_changing() {
    auto& size = add_live(app_, "scale", "Set a job's size", scale, one_job);
    add_number(size, "--replicas", options_.replicas, 0, topology::max_tasks, "The new size")
        ->required();
    add_live(app_, "suspend", "Drain and remove every task, keeping the sizes", suspend);
    add_live(app_, "resume", "Bring a suspended cluster's tasks back", resume);
    add_live(app_, "restart", "Replace a job's tasks", restart,
             "A job, or gateway; else every job but those with OnDelete, such as ps");
  }

  void add_rollout() {
    auto& rollout = *app_.add_subcommand("rollout", "Follow, list or undo changes of a template");
    auto& flags = options_.rollout;
    auto& wait =
        add_live(rollout, "status", "Wait for a rollout", rollout_status, "Else every job");
    wait.add_flag("-w,--watch", flags.wait, "With --watch=false, do not wait");
    add_duration(wait, "--timeout", flags.timeout, "Fail after this long");
    auto& list = add_live(rollout, "history", "List revisions", rollout_history, "Else every job");
    add_output(list, {"json", "yaml"}, "With the templates; else a table");
    auto& undo = add_live(rollout, "undo", "Return to an earlier template", rollout_undo, one_job);
    add_number(undo, "--to-revision", flags.to_revision, 0, 1'000'000'000,
               "Else the last that worked, or the one before it");
  }

  void add_offline() {
    auto& check =
        add(app_, "render", "Check a manifest, and print the objects that it makes", render);
    auto& settings = options_.settings;
    settings.operator_namespace = "tensor-operator";
    add_file(check, "TensorClusters, or - for standard input");
    add_output(check, {"yaml", "json"}, "Else yaml");
    check.add_option("--image", settings.image, "The chart's value image");
    check.add_option("--worker-image", settings.worker_image, "The chart's value workerImage");
    check.add_option("--gpu-worker-image", settings.gpu_worker_image,
                     "The chart's value gpuWorkerImage");
    check.add_option("--cluster-domain", settings.cluster_domain,
                     "The chart's value clusterDomain");

    auto& replay = add(app_, "simulate", "Replay a trace of load through the autoscaler", simulate);
    add_file(replay, "A TensorCluster, or - for standard input");
    replay.add_option("--job", options_.job, "Else the only job with autoscaling");
    replay.add_option("--trace", options_.trace, "CSV: seconds, and each metric's total")
        ->required();
    add_number(replay, "--replicas", options_.replicas, 0, topology::max_tasks,
               "The first size; else minReplicas");
    replay.add_option("--plot", options_.plot, "Draw the result into this SVG file");
    add_output(replay, {"json", "yaml"}, "Else a table");

    auto& convert = add(app_, "import", "Print the TensorCluster for a TFJob", import_tfjobs);
    add_file(convert, "TFJobs, or - for standard input");
    add_output(convert, {"yaml", "json"}, "Else yaml");
  }

  [[nodiscard]] const CLI::App& chosen() const {
    const auto* command = &app_;
    while (!command->get_subcommands().empty()) command = command->get_subcommands()[0];
    return *command;
  }

  static Words commands_of(const CLI::App& command) {
    Words names;
    for (const auto* each : command.get_subcommands({})) names.push_back(each->get_name());
    return names;
  }

  // Returns the command's own flags, and those that every command takes.
  static std::map<std::string, const CLI::Option*> flags_of(const CLI::App& command) {
    std::map<std::string, const CLI::Option*> flags;
    for (const auto* level = &command; level != nullptr; level = level->get_parent()) {
      for (const auto* option : level->get_options()) {
        for (const auto& name : option->get_lnames()) flags["--" + name] = option;
        for (const auto& name : option->get_snames()) flags["-" + name] = option;
      }
    }
    return flags;
  }

  static Words long_flags_of(const CLI::App& command) {
    Words names;
    for (const auto& [name, option] : flags_of(command)) {
      if (name.starts_with("--")) names.push_back(name);
    }
    return names;
  }

  [[nodiscard]] std::string explain(const CLI::ParseError& error) const {
    const auto extra = app_.remaining(true);
    if (extra.empty()) return error.what() + std::string("; see --help");
    const auto word = extra[0].substr(0, extra[0].find('='));
    const auto hint =
        suggestion(word, word.starts_with('-') ? long_flags_of(chosen()) : commands_of(chosen()));
    return "\"" + word + "\" is not expected here" + (hint.empty() ? "; see --help" : hint);
  }

  Words candidates(const Words& words, bool wants_flag) {
    const CLI::App* command = &app_;
    const CLI::Option* awaiting = nullptr;  // This flag's value comes next.
    Words arguments;
    const std::map<std::string, std::string*> settings{
        {"--namespace", &options_.ns},
        {"--context", &options_.config.context},
        {"--kubeconfig", &options_.config.kubeconfig}};
    for (auto word : words) {
      if (awaiting == nullptr && word.starts_with('-')) {
        const auto equals = word.find('=');
        const auto* flag = flags_of(*command).at(word.substr(0, equals));
        if (flag->get_expected_min() > 0) awaiting = flag;
        if (equals == word.npos || awaiting == nullptr) continue;
        word.erase(0, equals + 1);
      }
      if (const auto* flag = std::exchange(awaiting, nullptr)) {
        if (settings.contains(flag->get_name())) *settings.at(flag->get_name()) = word;
      } else if (!commands_of(*command).empty()) {
        command = command->get_subcommand(word);
      } else {
        arguments.push_back(word);
      }
    }
    if (awaiting == nullptr && wants_flag) return long_flags_of(*command);
    if (awaiting == nullptr && !commands_of(*command).empty()) return commands_of(*command);
    const auto* next =
        awaiting != nullptr
            ? awaiting
            : command->get_options(&CLI::Option::get_positional).at(arguments.size());
    if (const auto name = next->get_name(true); name == "NAME" || name == "JOB" || name == "TASK") {
      options_.name = arguments.empty() ? "" : arguments[0];
      options_.request_timeout = Seconds(3);
      return names_to_complete(options_);
    }
    const auto type = next->get_type_name();  // It looks like TEXT:json|yaml.
    return type.find('|') == type.npos ? Words() : split(type.substr(type.find(':') + 1), '|');
  }

  static constexpr const char* tls_folder = "Holds ca.crt, tls.crt and tls.key; else the Secret";
  static constexpr const char* one_job = "Else the only job, or worker";
  CLI::App app_{"Shows and steers TensorFlow clusters.", "kubectl tensor"};
  Options options_;
  std::map<const CLI::App*, Action> actions_;
};

}  // namespace
}  // namespace tensor::cli

int main(int argc, char** argv) {
  using namespace tensor::cli;
  std::signal(SIGPIPE, SIG_IGN);  // A dropped connection is an error to report.
  Words words(argv + 1, argv + argc);
  if (std::string_view(argv[0]).ends_with("kubectl_complete-tensor")) {
    words.insert(words.begin(), "__complete");
  }
  try {
    if (words.empty() || words[0] != "__complete") return CommandLine().run(words);
    CommandLine().complete({words.begin() + 1, words.end()});
    return 0;
  } catch (const InputErrors& errors) {
    for (const auto& line : errors.lines) tell("error", line);
  } catch (const std::exception& error) {
    tell("error", error.what());
  }
  return exit_failure;
}
