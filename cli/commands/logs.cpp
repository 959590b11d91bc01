// The `logs` command prints the lines of many pods, each led by its task's name.

#include <atomic>
#include <thread>

#include <fmt/format.h>

#include "cli/cluster/session.hpp"
#include "cli/manifest/manifest.hpp"
#include "cli/output.hpp"
#include "lib/support/text.hpp"

namespace tensor::cli {
namespace {

constexpr std::size_t longest_line = 1U << 20U;
constexpr Duration longest_stream = std::chrono::days(20);

struct Source {
  std::string task;
  Pod pod;
};

std::vector<Source> find_sources(Session& session, Observed& seen, const std::string& choice) {
  const auto [job, index] = parse_task(choice);
  if (job == "gateway") {
    if (!seen.cluster().runs_gateway()) throw InputError(session.key.name + " has no gateway");
    const auto pod = session.gateway_pod();
    return pod ? std::vector<Source>{{job, *pod}} : std::vector<Source>();
  }
  if (!job.empty()) std::ignore = choose_job(seen.cluster(), job);
  session.add_pods(seen);
  std::vector<Source> sources;
  for (const auto& [name, members] : seen.view.jobs) {
    for (const auto& pod : members.pods) {
      if ((!job.empty() && name != job) || index.value_or(pod->index) != pod->index) continue;
      sources.push_back({topology::hostname({name, pod->index}), *pod});
    }
  }
  return sources;
}

// Strips a progress bar's colours and redraws, whose escaped codes would bury the text.
std::string without_styling(std::string_view line) {
  std::string plain;
  for (std::size_t at = 0; at < line.size(); ++at) {
    const auto end = line.substr(at).starts_with("\x1b[")
                         ? line.find_first_not_of("0123456789;", at + 2)
                         : line.npos;
    if (end != line.npos && (line[end] == 'm' || line[end] == 'K')) {
      at = end;
    } else if (line[at] == '\r' && at + 1 < line.size()) {
      plain.clear();
    } else if (line[at] != '\r' && line[at] != '\b') {
      plain += line[at];
    }
  }
  return plain;
}

// Prints one pod's log. `from` replaces --tail and --since.
void copy_log(Session& session, const Options& options, const Source& source,
              std::optional<Time> from, const std::stop_token& stop = {}) {
  const auto& flags = options.logs;
  auto target = fmt::format("{}/log?follow={}&previous={}&timestamps={}",
                            kube::pods.path(source.pod.meta.key), flags.follow, flags.previous,
                            flags.timestamps);
  if (!flags.container.empty() || source.task != "gateway") {
    target += "&container=" +
              percent_encode(flags.container.empty() ? topology::main_container : flags.container);
  }
  if (from) target += "&sinceTime=" + percent_encode(format_time(*from));
  if (!from && flags.tail >= 0) target += fmt::format("&tailLines={}", *flags.tail);
  if (!from && flags.since > Duration(0)) {
    target += fmt::format("&sinceSeconds={}", std::chrono::ceil<Seconds>(flags.since).count());
  }
  std::string unfinished;
  const auto receive = [&](std::string_view piece) {
    std::string lines;
    for (const char c : piece) {
      if (c != '\n') unfinished += c;
      if (c != '\n' && unfinished.size() < longest_line) continue;
      lines += fmt::format("[{}] {}\n", source.task, printable(without_styling(unfinished)));
      unfinished.clear();
    }
    print(lines);
    return true;
  };
  session.client.send({.target = target, .timeout = longest_stream, .receive = receive}, stop);
  if (!unfinished.empty()) receive("\n");
}

bool is_denied(const kube::ApiError& error) {
  return error.status() == 401 || error.status() == 403;
}

// Follows each run of each container, including those that start later.
class Follower {
 public:
  Follower(Session& session, const Options& options) : session_(session), options_(options) {}

  // Returns only if the cluster is a run that has ended, and its logs are all printed.
  void run() {
    for (bool first = true;; first = false) {
      try {
        auto seen = session_.observe();
        const bool all_read = attach(find_sources(session_, seen, options_.job), first);
        if (seen.cluster().finished() && all_read) return;
      } catch (const kube::ApiError& error) {
        if (first || !error.outcome_unknown()) throw;
      }
      std::this_thread::sleep_for(Seconds(1));
    }
  }

 private:
  struct Stream {
    std::atomic<bool> open = false;
    std::optional<kube::ApiError> failure;
    std::optional<Time> from;
    std::jthread thread;
  };

  // Starts a stream for each new container. Returns whether every ended task has been read fully.
  bool attach(const std::vector<Source>& sources, bool first) {
    if (std::ssize(sources) > options_.logs.max_requests) {
      throw InputError(
          fmt::format("{} tasks are more than --max-log-requests, {}; raise it, or "
                      "name one task",
                      sources.size(), options_.logs.max_requests));
    }
    bool all_read = true;
    std::map<std::string, std::unique_ptr<Stream>> present;
    for (const auto& source : sources) {
      const auto& pod = source.pod;
      // A pod whose task ends at once is still Pending for a moment afterwards.
      if (pod.pending && !pod.exit && options_.logs.container.empty()) continue;
      const auto id = fmt::format("{}/{}", pod.meta.uid, pod.restarts);
      auto& stream = present[id] = std::move(streams_[id]);
      if (!stream) {
        stream = std::make_unique<Stream>();
        if (!first) stream->from = Time();  // A pod that starts later is shown from its first line.
        start(*stream, source);
      } else if (!stream->open && stream->failure) {
        if (is_denied(*stream->failure)) throw InputError(stream->failure->what());
        if (!pod.exit) start(*stream, source);
      }
      all_read &= !pod.exit || !stream->open;
    }
    for (auto& [id, stream] : streams_) {
      if (stream && stream->open)
        present[id] = std::move(stream);  // Its last lines are on the way.
    }
    streams_ = std::move(present);
    return all_read;
  }

  void start(Stream& stream, const Source& source) {
    stream.open = true;
    stream.thread = std::jthread([this, &stream, source](const std::stop_token& stop) {
      const auto before = std::exchange(stream.failure, std::nullopt);
      try {
        copy_log(session_, options_, source, stream.from, stop);
      } catch (const kube::ApiError& error) {
        if (!before && !is_denied(error) && !stop.stop_requested()) {
          tell("warning", source.task + ": " + error.what());
          if (error.status() == 0) stream.from = wall_time();
        }
        stream.failure = error;
      } catch (const std::exception& error) {
        tell("error", error.what());
        std::_Exit(1);
      }
      stream.open = false;
    });
  }

  Session& session_;
  const Options& options_;
  std::map<std::string, std::unique_ptr<Stream>> streams_;
};

}  // namespace

void logs(const Options& options) {
  Session session(options);
  if (options.logs.follow) return Follower(session, options).run();
  auto seen = session.observe();
  const auto sources = find_sources(session, seen, options.job);
  std::vector<std::string> failures;
  for (const auto& source : sources) {
    try {
      copy_log(session, options, source, std::nullopt);
    } catch (const kube::ApiError& error) {
      if (is_denied(error) || error.status() == 0) throw;
      failures.push_back(source.task + ": " + error.what());
    }
  }
  if (sources.empty()) {
    throw InputError((options.job.empty() ? session.key.name : options.job) + " has no pod now");
  }
  if (failures.size() == sources.size()) throw InputErrors(failures);
  for (const auto& failure : failures) tell("warning", failure);
}

}  // namespace tensor::cli
