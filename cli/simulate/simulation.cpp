#include "cli/simulate/simulation.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "domain/hpa/autoscaler.hpp"
#include "domain/view/pod.hpp"
#include "lib/support/input_error.hpp"
#include "lib/support/json.hpp"

namespace tensor::cli {
namespace {

using api::MetricSource;
using hpa::PodPhase;

hpa::Proposal propose(const api::Job& job, const api::Metric& metric, api::Milli request, int size,
                      api::Milli total, Duration idle) {
  const auto& spec = *job.autoscaling;
  if (total == Trace::missing) return {.failure = "the trace has no sample"};
  if (metric.source == MetricSource::External) {
    return hpa::propose_from_total(spec, metric, size, std::max(size, 1), total);
  }
  if (size == 0) return {};
  const auto busier = static_cast<int>(total % size);
  auto proposal =
      hpa::propose_per_pod(spec, metric, size,
                           {{PodPhase::Running, total / size, request, size - busier},
                            {PodPhase::Running, total / size + (busier > 0), request, busier}});
  return hpa::apply_zero_rule(job, metric, proposal, idle);
}

}  // namespace

std::vector<api::Milli> requests_of(const api::Job& job) {
  Json pod;
  pod["metadata"]["annotations"][runtime_annotation] = api::to_string(job.runtime);
  const auto spec = at(parse_json(job.pod_template), {"spec"});
  // The API server takes a limit for a request that is left out. For the whole pod, it does so only
  // if no container has such a request.
  auto pod_limits = members_at(spec, {"resources", "limits"});
  for (const char* list : {"containers", "initContainers"}) {
    for (const auto& container : items_at(spec, {list})) {
      auto requests = members_at(container, {"resources", "requests"});
      for (const auto& limit : members_at(container, {"resources", "limits"}))
        requests.insert(limit);
      for (const auto& [resource, amount] : requests) pod_limits.erase(resource);
      pod["spec"][list].push_back({{"name", at(container, {"name"})},
                                   {"restartPolicy", at(container, {"restartPolicy"})},
                                   {"resources", {{"requests", requests}}}});
    }
  }
  auto pod_requests = members_at(spec, {"resources", "requests"});
  pod_requests.merge(pod_limits);
  pod["spec"]["resources"]["requests"] = pod_requests;
  const auto parsed = parse_pod(pod);
  std::vector<api::Milli> requests;
  for (const auto& metric : job.autoscaling->metrics) {
    const auto request = metric.name == "cpu" ? parsed.cpu_request : parsed.memory_request;
    const bool needed = metric.type == api::TargetType::Utilization;
    if (needed && request.value_or(0) <= 0) {
      throw InputError("a Utilization target needs resources.requests." + metric.name);
    }
    requests.push_back(needed ? *request : 0);
  }
  return requests;
}

void Simulation::run(int first_size,
                     const std::function<void(std::size_t, const std::string&)>& on_row) {
  const auto& spec = *job.autoscaling;
  hpa::History history;
  std::vector<hpa::Proposal> proposals(spec.metrics.size());
  int size = first_size;
  Time last_work = Time(trace.times.at(0)) - std::chrono::days(1);
  outcomes.clear();
  for (std::size_t row = 0; row < trace.times.size(); ++row) {
    const Time now(trace.times[row]);
    for (std::size_t i = 0; i < proposals.size(); ++i) {
      const bool counts_requests = spec.metrics[i].source != MetricSource::Resource;
      if (counts_requests && trace.totals[i][row] != 0) last_work = now;
    }
    const auto idle = now - last_work;
    int wanted = 0;
    for (std::size_t i = 0; i < proposals.size(); ++i) {
      const auto total = trace.totals[i][row];
      proposals[i] = propose(job, spec.metrics[i], requests[i], size, total, idle);
      const bool unserved = total > 0 && spec.min_replicas > 0;
      wanted = std::max(wanted, proposals[i].replicas.value_or(total == Trace::missing ? size
                                                               : unserved              ? 1
                                                                                       : 0));
    }
    const auto decision = hpa::decide(spec, size, proposals, history, now);
    if (decision.replicas != size) history.events.push_back({now, size, decision.replicas});
    size = decision.replicas;
    outcomes.push_back({wanted, size});
    on_row(row, decision.explanation);
  }
}

double Simulation::pod_hours() const {
  std::chrono::duration<double, std::ratio<3600>> total{0};
  for (std::size_t row = 1; row < outcomes.size(); ++row) {
    total +=
        (trace.times[row] - trace.times[row - 1]) * static_cast<double>(outcomes[row - 1].replicas);
  }
  return total.count();
}

Duration Simulation::time_short() const {
  Duration total{0};
  for (std::size_t row = 1; row < outcomes.size(); ++row) {
    const auto [wanted, replicas] = outcomes[row - 1];
    if (wanted > replicas) total += trace.times[row] - trace.times[row - 1];
  }
  return total;
}

std::string Simulation::summary() const {
  return fmt::format("{:.2f} pod-hours; short of capacity for {} s of {} s", pod_hours(),
                     api::format_number(time_short().count()),
                     api::format_number((trace.times.back() - trace.times.front()).count()));
}

}  // namespace tensor::cli
