#include "controllers/autoscaler/readings.hpp"

#include <algorithm>
#include <array>

#include "domain/topology/series.hpp"
#include "lib/support/prometheus.hpp"
#include "lib/support/text.hpp"

namespace tensor::controllers {
namespace {

using api::MetricSource;
using hpa::PodPhase;
using hpa::Proposal;

constexpr Seconds stale_after{20};  // This outlasts the turns that ReadSchedule gives tasks.
constexpr Seconds cpu_startup{300};

struct NativeMetric {
  const char* name;
  const char* series;
  bool is_counter;
};
constexpr std::array<NativeMetric, 4> native_metrics{{
    {"cpu", topology::cpu_series, true},
    {"memory", topology::memory_series, false},
    {"inflight_requests", topology::in_flight_series, false},
    {"requests_per_second", topology::requests_series, true},
}};

NativeMetric series_of(const api::Job& job, const api::Metric& metric) {
  const auto* found = std::ranges::find(native_metrics, metric.name, &NativeMetric::name);
  if (job.runtime == api::Runtime::Native && found != native_metrics.end()) return *found;
  return {"", metric.name.c_str(), false};
}

std::string failure_of(const Series& series, Time now) {
  if (!series.error.empty() || series.samples.empty()) return series.error;
  return now - series.samples.back().time > stale_after ? "no answer for 20 s" : "";
}

std::optional<api::Milli> value_of(const Series& series, const NativeMetric& metric) {
  if (series.samples.empty()) return std::nullopt;
  const auto& [first, last] = std::tie(series.samples.front(), series.samples.back());
  if (!first.values.contains(metric.series) || !last.values.contains(metric.series)) {
    return std::nullopt;  // The metrics have just been changed.
  }
  const double latest = last.values.at(metric.series);
  if (!metric.is_counter) return api::to_milli(latest);
  const auto rate = counter_rate(first.values.at(metric.series), latest, last.time - first.time);
  return rate ? std::optional(api::to_milli(*rate)) : std::nullopt;
}

// Reads one metric for each pod, and notes the first that could not be read.
struct PodReader {
  const api::Job& job;
  const api::Metric& metric;
  const Readings& readings;
  Time now;
  std::string failure;

  hpa::PodSample read(const Pod& pod) {
    hpa::PodSample sample{.phase = pod.leaving() || pod.exit ? PodPhase::Leaving
                                   : pod.pending             ? PodPhase::Pending
                                                             : PodPhase::Running,
                          .request = metric.name == "cpu" ? pod.cpu_request : pod.memory_request};
    if (!pod.serving()) return sample;
    if (job.runtime == api::Runtime::Custom && metric.source == MetricSource::Resource) {
      read_usage(pod, sample);
    } else if (const auto found = readings.tasks.find(pod.meta.uid);
               found != readings.tasks.end()) {
      const auto why = failure_of(found->second, now);
      if (why.empty()) sample.value = value_of(found->second, series_of(job, metric));
      if (!why.empty() && failure.empty())
        failure = "cannot read " + pod.meta.key.name + ": " + why;
    }
    return sample;
  }

  void read_usage(const Pod& pod, hpa::PodSample& sample) {
    failure = readings.usage_error;
    const auto found = readings.usage.find(pod.meta.key.name);
    if (found == readings.usage.end()) return;
    const auto& usage = found->second;
    sample.value = metric.name == "cpu" ? usage.cpu : usage.memory;
    if (now < pod.meta.created + cpu_startup && usage.window_start < pod.ready_since) {
      sample.phase = PodPhase::WarmingUp;
    }
  }
};

Proposal propose_per_pod(PodReader reader, int current, const Pods& pods) {
  std::vector<hpa::PodSample> samples;
  bool unread = false;
  int present = 0;
  for (const auto& pod : pods) {
    samples.push_back(reader.read(*pod));
    unread |= pod->serving() && !samples.back().value;
    present += samples.back().phase == PodPhase::Leaving ? 0 : 1;
  }
  // A task that has yet to be made will take its share, as a pending one will.
  for (; present < std::min(current, topology::max_tasks) && !samples.empty(); ++present) {
    samples.push_back({.phase = PodPhase::Pending, .request = samples.front().request});
  }
  auto proposal = hpa::propose_per_pod(*reader.job.autoscaling, reader.metric, current, samples);
  // An HPA would shrink around a task that it cannot read. That one may be the busiest.
  if (proposal.replicas && unread) proposal.replicas = std::max(*proposal.replicas, current);
  if (!reader.failure.empty()) proposal.failure = reader.failure;
  return proposal;
}

Proposal propose_from_gateway(const api::Job& job, const api::Metric& metric, int current,
                              const Pods& pods, const Series& gateway, Time now) {
  const auto why = failure_of(gateway, now);
  const auto pending = value_of(gateway, {"", "pending_tasks", false});
  if (!why.empty() || !pending) {
    return {.failure = "cannot read the gateway: " + (why.empty() ? "no answer yet" : why)};
  }
  const auto ready = static_cast<int>(std::ranges::count_if(pods, &Pod::serving));
  return hpa::propose_from_total(*job.autoscaling, metric, current, std::max(ready, 1), *pending);
}

// Returns how long every task has been without a request. One that cannot be read may be busy.
Duration idle_time(const Pods& pods, const Readings& readings) {
  auto shortest = Duration::max();
  for (const auto& pod : pods) {
    if (!pod->serving()) continue;
    const auto found = readings.tasks.find(pod->meta.uid);
    if (found == readings.tasks.end()) return {};
    const auto milliseconds = value_of(found->second, {"", topology::idle_series, false});
    if (!milliseconds) return {};
    shortest = std::min(shortest, Duration(*milliseconds));
  }
  return shortest;
}

}  // namespace

void Series::add(Sample sample) {
  error.clear();
  samples.push_back(std::move(sample));
  if (std::ssize(samples) > samples_kept) samples.pop_front();
}

void Series::fail(const std::string& why) {
  error = head(why, 300);
  samples.clear();
}

bool uses(const api::Job& job, MetricSource source) {
  const auto& metrics = job.autoscaling->metrics;
  return std::ranges::find(metrics, source, &api::Metric::source) != metrics.end();
}

std::vector<std::string> series_to_read(const api::Job& job) {
  const bool native = job.runtime == api::Runtime::Native;
  std::vector<std::string> names;
  for (const auto& metric : job.autoscaling->metrics) {
    if (metric.source == MetricSource::Pods ||
        (metric.source == MetricSource::Resource && native)) {
      names.emplace_back(series_of(job, metric).series);
    }
  }
  if (native && !names.empty() && job.autoscaling->min_replicas == 0) {
    names.emplace_back(topology::idle_series);
  }
  return names;
}

std::vector<Proposal> propose(const api::Job& job, int current, const Pods& pods,
                              const Readings& readings, Time now) {
  std::vector<Proposal> proposals;
  for (const auto& metric : job.autoscaling->metrics) {
    auto& proposal = proposals.emplace_back();
    if (metric.source == MetricSource::External) {
      proposal = propose_from_gateway(job, metric, current, pods, readings.gateway, now);
    } else if (current > 0) {
      proposal = propose_per_pod({job, metric, readings, now}, current, pods);
      proposal = hpa::apply_zero_rule(job, metric, proposal, idle_time(pods, readings));
    }
  }
  return proposals;
}

}  // namespace tensor::controllers
