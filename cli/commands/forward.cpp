// The `forward` command keeps `kubectl port-forward` running against whichever pod is the gateway.

#include <array>
#include <csignal>
#include <system_error>
#include <thread>

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/commands/session.hpp"
#include "cli/output.hpp"
#include "lib/support/files.hpp"
#include "lib/support/text.hpp"

namespace tensor::cli {
namespace {

constexpr Duration look_interval = Seconds(1);

// Runs a child process, which never outlives this one, and reads its output line by line.
class Child {
 public:
  explicit Child(std::vector<std::string> command) {
    std::vector<char*> arguments;
    arguments.reserve(command.size() + 1);
    for (auto& word : command) arguments.push_back(word.data());
    arguments.push_back(nullptr);
    std::array<int, 2> pipe{};
    pid_ = pipe2(pipe.data(), O_CLOEXEC) == 0 ? fork() : -1;
    if (pid_ < 0) {
      throw std::system_error(errno, std::generic_category(), "cannot run " + command[0]);
    }
    if (pid_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      dup2(pipe[1], STDOUT_FILENO);
      dup2(pipe[1], STDERR_FILENO);
      execvp(arguments[0], arguments.data());
      tell("error", "cannot run " + command[0] + ": " + std::generic_category().message(errno));
      _exit(127);
    }
    close(pipe[1]);
    output_ = pipe[0];
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
    close(output_);
  }

  // Returns the whole lines that come within `wait`, or nothing once the output has ended.
  std::optional<std::vector<std::string>> read_lines(Duration wait) {
    pollfd readable{.fd = output_, .events = POLLIN};
    if (poll(&readable, 1, static_cast<int>(wait.count())) > 0) {
      std::array<char, 4096> buffer{};
      const auto count = read(output_, buffer.data(), buffer.size());
      if (count <= 0) return std::nullopt;
      unread_.append(buffer.data(), count);
    }
    const auto whole = unread_.rfind('\n') + 1;
    auto lines = split(std::string_view(unread_).substr(0, whole), '\n');
    unread_.erase(0, whole);
    return lines;
  }

 private:
  pid_t pid_ = 0;
  int output_ = -1;
  std::string unread_;
};

class Forwarder {
 public:
  explicit Forwarder(const Options& options)
      : options_(options), session_(options), port_(options.port) {}

  [[noreturn]] void run() {
    for (;; std::this_thread::sleep_for(look_interval)) {
      try {
        if (!api::parse_cluster(session_.fetch()).runs_gateway()) {
          throw InputError(session_.key.name + " has no gateway; see spec.gateway.enabled");
        }
        const auto pod = session_.gateway_pod();
        if (pod && pod->ready) {
          relay_to(*pod);
        } else {
          report("waiting for the gateway's pod");
        }
      } catch (const kube::ApiError& error) {
        if (!announced_ || !error.outcome_unknown()) throw;
        report(error.what() + std::string("; retrying"));
      }
    }
  }

 private:
  void report(const std::string& news) {
    if (std::exchange(last_news_, news) != news) tell("note", news);
  }

  [[nodiscard]] std::vector<std::string> command(const Pod& pod) const {
    std::vector<std::string> words{
        "kubectl",
        "port-forward",
        "--address=127.0.0.1",
        "--namespace=" + session_.key.ns,
        "pod/" + pod.meta.key.name,
        fmt::format("{}:{}", port_ == 0 ? "" : std::to_string(port_), topology::gateway_port)};
    const auto& [kubeconfig, context] = options_.config;
    if (!kubeconfig.empty()) words.push_back("--kubeconfig=" + kubeconfig);
    if (!context.empty()) words.push_back("--context=" + context);
    return words;
  }

  // Returns when kubectl ends, or when the pod does, which kubectl sees only at its next use.
  void relay_to(const Pod& pod) {
    constexpr std::string_view listening = "Forwarding from 127.0.0.1:";
    Child kubectl(command(pod));
    std::string complaint = "kubectl port-forward ended";
    auto next_look = Monotonic::now() + look_interval;
    while (const auto lines = kubectl.read_lines(look_interval)) {
      for (const auto& line : *lines) {
        if (line.starts_with(listening)) {
          announce(split(line.substr(listening.size()), ' ').at(0));
        } else if (!line.starts_with("Handling connection")) {
          complaint = line.substr(line.starts_with("error: ") ? 7 : 0);
        }
      }
      if (Monotonic::now() < next_look) continue;
      if (is_gone(pod)) return report("the gateway's pod is gone; reconnecting");
      next_look = Monotonic::now() + look_interval;
    }
    if (announced_) return report(complaint + "; reconnecting");
    const bool taken = complaint.starts_with("unable to listen");
    throw InputError(
        taken ? fmt::format("cannot listen on port {}; choose another with --port", port_)
              : complaint);
  }

  bool is_gone(const Pod& pod) {
    try {
      const auto now = session_.gateway_pod();
      return !now || now->meta.uid != pod.meta.uid;
    } catch (const kube::ApiError&) {
      return false;  // The tunnel may well be sound, and kubectl ends if it is not.
    }
  }

  void announce(const std::string& port) {
    port_ = static_cast<int>(parse_integer(port).value_or(port_));
    if (std::exchange(announced_, true)) return report("reconnected");
    print(
        fmt::format("export grpc_proxy=http://127.0.0.1:{} no_grpc_proxy=localhost\n"
                    "export TF_ENABLE_EAGER_CLIENT_STREAMING_ENQUEUE=false\n",
                    port_));
    report(fmt::format("forwarding until interrupted; the page is at http://127.0.0.1:{}/", port_));
  }

  const Options& options_;
  Session session_;
  int port_;  // Once kubectl has chosen one, it is kept.
  bool announced_ = false;
  std::string last_news_;
};

}  // namespace

void forward(const Options& options) { Forwarder(options).run(); }

}  // namespace tensor::cli
