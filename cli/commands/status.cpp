// The `status` command shows a cluster, with the live load of its tasks and its gateway.

#include <thread>

#include <fmt/format.h>

#include "cli/cluster/session.hpp"
#include "cli/output.hpp"
#include "cli/status/activity_report.hpp"
#include "cli/status/status_report.hpp"
#include "domain/topology/series.hpp"
#include "lib/support/parallel.hpp"
#include "lib/support/prometheus.hpp"
#include "lib/support/text.hpp"

namespace tensor::cli {
namespace {

constexpr std::size_t tasks_read_per_job = 20;

// Reads live load through the API server's proxy. A failure is only noted, as it may be forbidden.
class LoadReader {
 public:
  explicit LoadReader(Session& session) : session_(session) {}

  Load read(const ClusterView& view) {
    Load load;
    const auto attempt = [&](const std::function<void()>& action) {
      try {
        action();
      } catch (const std::runtime_error& error) {
        if (load.failure.empty()) load.failure = head(error.what(), 300);
      }
    };
    attempt([&] { read_tasks(view, load); });
    if (!view.cluster->runs_gateway()) return load;
    attempt([&] { read_runs(load); });
    const auto gateway = topology::gateway_name(session_.key.name);
    attempt([&] { load.clients = fetch(kube::services, gateway, "/v1/activity"); });
    if (view.active()) attempt([&] { read_gateway(load); });
    return load;
  }

 private:
  struct Sample {
    Monotonic::time_point time;
    std::map<std::string, double> values;
  };

  std::string fetch(const kube::Resource& resource, const std::string& name, const char* path) {
    return session_.client.send(
        {.target = fmt::format("{}:{}/proxy{}", resource.path({session_.key.ns, name}),
                               topology::metrics_port, path),
         .timeout = Seconds(3),
         .max_body_bytes = 1U << 20U});
  }

  void read_gateway(Load& load) {
    const auto name = topology::gateway_name(session_.key.name);
    const auto reply = parse_json(fetch(kube::services, name, "/v1/load"));
    for (const auto& [job, count] : members_at(reply, {"pendingTasks"})) {
      load.pending[job] = int_at(count, {}).value_or(0);
    }
  }

  void read_runs(Load& load) {
    const auto selector = topology::beside_label + ("=" + session_.key.name);
    const auto reply = session_.client.get(api::clusters.collection(session_.key.ns) +
                                           "?labelSelector=" + percent_encode(selector));
    auto runs = Json::array();
    for (const auto& run : items_at(reply, {"items"})) runs.push_back(run_report(run));
    load.runs = dump(runs);
  }

  std::vector<Sample> sample(const Pods& pods) {
    std::vector<Sample> samples(pods.size());
    parallel_for(pods.size(), 8, [&](std::size_t i) {
      const auto text = fetch(kube::pods, pods[i]->meta.key.name, "/metrics");
      samples[i] = {
          Monotonic::now(),
          parse_exposition(text, {topology::cpu_series, topology::memory_series,
                                  topology::in_flight_series, topology::requests_series})};
    });
    return samples;
  }

  void read_tasks(const ClusterView& view, Load& load) {
    Pods pods;
    for (const auto& [name, job] : view.jobs) {
      const auto most = pods.size() + tasks_read_per_job;
      for (const auto& pod : job.pods) {
        if (pod->native && pod->serving() && pods.size() < most) pods.push_back(pod);
      }
    }
    if (pods.empty()) return;
    const auto before = sample(pods);
    std::this_thread::sleep_for(shortest_rate_span);
    const auto after = sample(pods);
    for (std::size_t i = 0; i < pods.size(); ++i) {
      const auto& values = after[i].values;
      const auto span = after[i].time - before[i].time;
      const auto rate = [&](const char* name) {
        return counter_rate(before[i].values.at(name), values.at(name), span).value_or(0);
      };
      load.tasks[pods[i]->meta.uid] = {
          rate(topology::cpu_series), values.at(topology::memory_series),
          values.at(topology::in_flight_series), rate(topology::requests_series)};
    }
  }

  Session& session_;
};

std::string describe(Session& session, const std::string& format) {
  auto seen = session.observe();
  session.add_pods(seen);
  const auto now = wall_time();
  const auto report = status_report(seen.view, LoadReader(session).read(seen.view), now);
  if (format == "json") return to_json(report);
  if (format == "yaml") return to_yaml(report);
  return status_text(report, format == "wide", wants_colour());
}

}  // namespace

void status(const Options& options) {
  Session session(options);
  auto shown = describe(session, options.output);
  const bool redraws =
      options.watch && is_terminal() && (options.output.empty() || options.output == "wide");
  const std::string clear = "\x1b[H\x1b[2J";
  const std::string between = redraws ? clear : options.output == "yaml" ? "---\n" : "\n";
  print(redraws ? clear + shown : shown);
  for (Monotonic::duration cost{0}; options.watch;) {
    std::this_thread::sleep_for(std::max<Monotonic::duration>(Duration(500), cost));
    const auto start = Monotonic::now();
    try {
      const auto next = describe(session, options.output);
      if (std::exchange(shown, next) != next) print(between + next);
    } catch (const kube::ApiError& error) {
      if (!error.outcome_unknown()) throw;
      if (!std::exchange(shown, "").empty())
        tell("warning", error.what() + std::string("; retrying"));
    }
    cost = Monotonic::now() - start;  // A large cluster is polled less often.
  }
}

}  // namespace tensor::cli
