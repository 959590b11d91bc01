#pragma once

// From one metric's readings to the size that it asks for.

#include <optional>
#include <string>
#include <vector>

#include "domain/api/cluster.hpp"

namespace tensor::hpa {

enum class PodPhase {
  Pending,
  WarmingUp,  // Running, but its CPU use still shows its start-up.
  Running,
  Leaving,  // Deleted, draining or failed.
};

struct PodSample {
  PodPhase phase = PodPhase::Running;
  std::optional<api::Milli> value;
  std::optional<api::Milli> request;
  int count = 1;  // Of pods just like this one.
};

struct Proposal {
  std::optional<int> replicas;  // Absent if the metric failed.
  api::Milli reading = 0;       // In the unit of the metric's target.
  // What could not be read. Beside `replicas`, it still keeps the pool from shrinking.
  std::string failure;
};

// For Resource and Pods metrics.
[[nodiscard]] Proposal propose_per_pod(const api::Autoscaling& spec, const api::Metric& metric,
                                       int current, const std::vector<PodSample>& pods);

// For External metrics.
[[nodiscard]] Proposal propose_from_total(const api::Autoscaling& spec, const api::Metric& metric,
                                          int current, int ready_pods, api::Milli total);

// Decides whether a per-pod metric that asks for one task or none may have none. An idle process
// still uses some memory and CPU, so this goes by `idle`: how long no task has had a request.
[[nodiscard]] Proposal apply_zero_rule(const api::Job& job, Proposal proposal, Duration idle);

// A whole number of replicas from 0 to 2^31 - 1.
[[nodiscard]] int saturate(double replicas);

}  // namespace tensor::hpa
