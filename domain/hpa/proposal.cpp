#include "domain/hpa/proposal.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace tensor::hpa {
namespace {

using api::Milli;
using api::TargetType;
using Wide = __int128;

bool tolerated(const api::Autoscaling& spec, double ratio) {
  return 1 - spec.down.tolerance <= ratio && ratio <= 1 + spec.up.tolerance;
}

double quotient(Milli a, Milli b) { return static_cast<double>(a) / static_cast<double>(b); }

struct Tally {
  Wide usage = 0;
  Wide requests = 0;
  int pods = 0;

  void add(const PodSample& pod, Wide value) {
    usage += value * pod.count;
    requests += Wide{pod.request.value_or(0)} * pod.count;
    pods += pod.count;
  }

  [[nodiscard]] Milli reading(TargetType type) const {
    const Wide value = type == TargetType::Utilization ? usage * 100 / requests : usage / pods;
    return static_cast<Milli>(std::min<Wide>(value, std::numeric_limits<Milli>::max()));
  }
};

// Returns what a pod without a sample is taken to use, so that it cannot cause a scale-down.
Wide cautious_usage(const api::Metric& metric, const PodSample& pod) {
  if (metric.type != TargetType::Utilization) return metric.target;
  return Wide{pod.request.value_or(0)} * std::max<Milli>(100, metric.target) / 100;
}

}  // namespace

int saturate(double replicas) {
  return static_cast<int>(std::clamp<double>(replicas, 0, std::numeric_limits<int>::max()));
}

Proposal propose_per_pod(const api::Autoscaling& spec, const api::Metric& metric, int current,
                         const std::vector<PodSample>& pods) {
  const bool is_cpu = metric.source == api::MetricSource::Resource && metric.name == "cpu";
  Tally tally;
  std::vector<PodSample> missing;
  std::vector<PodSample> unready;
  for (const auto& pod : pods) {
    if (pod.phase == PodPhase::Leaving) continue;
    if (metric.type == TargetType::Utilization && pod.request.value_or(0) <= 0) {
      return {.failure = "a Utilization target needs a request: set resources.requests." +
                         metric.name + " in the job's template"};
    }
    if (pod.phase != PodPhase::Pending && !pod.value) {
      missing.push_back(pod);
    } else if (pod.phase == PodPhase::Pending || (is_cpu && pod.phase == PodPhase::WarmingUp)) {
      unready.push_back(pod);
    } else {
      tally.add(pod, *pod.value);
    }
  }
  if (tally.pods == 0) return {.failure = "no ready pod has given a reading yet"};

  const Milli reading = tally.reading(metric.type);
  const double ratio = quotient(reading, metric.target);
  if (missing.empty() && (unready.empty() || ratio <= 1)) {
    return {tolerated(spec, ratio) ? current : saturate(std::ceil(ratio * tally.pods)), reading};
  }

  if (ratio > 1) {
    for (const auto& pod : missing) tally.add(pod, 0);
    for (const auto& pod : unready) tally.add(pod, 0);
  } else if (ratio < 1) {
    for (const auto& pod : missing) tally.add(pod, cautious_usage(metric, pod));
  }
  const double padded = quotient(tally.reading(metric.type), metric.target);
  if (tolerated(spec, padded) || (ratio < 1) != (padded < 1)) return {current, reading};
  const int replicas = saturate(std::ceil(padded * tally.pods));
  return {padded < 1 ? std::min(replicas, current) : std::max(replicas, current), reading};
}

Proposal apply_zero_rule(const api::Job& job, const api::Metric& metric, Proposal proposal,
                         Duration idle) {
  if (!proposal.replicas || *proposal.replicas > 1) return proposal;
  // A Custom task counts no requests, so its metric must show it idle. Memory never can.
  const bool looks_idle = metric.source == api::MetricSource::Pods
                              ? proposal.reading == 0
                              : metric.name == "memory" || proposal.reading <= metric.target / 10;
  const bool unused = job.runtime == api::Runtime::Custom ? looks_idle : idle >= Seconds(5);
  const bool may_sleep = job.autoscaling->min_replicas == 0 && unused && proposal.failure.empty();
  proposal.replicas = may_sleep ? 0 : 1;
  return proposal;
}

Proposal propose_from_total(const api::Autoscaling& spec, const api::Metric& metric, int current,
                            int ready_pods, Milli total) {
  const double ratio = quotient(total, metric.target);
  if (current == 0) return {saturate(std::ceil(ratio)), total};
  if (metric.type == TargetType::Value) {
    return {tolerated(spec, ratio) ? current : saturate(std::ceil(ratio * ready_pods)), total};
  }
  const double per_pod =
      static_cast<double>(total) / (static_cast<double>(metric.target) * current);
  return {tolerated(spec, per_pod) ? current : saturate(std::ceil(ratio)), total / current};
}

}  // namespace tensor::hpa
