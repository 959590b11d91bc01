// Computes the size that one metric asks for, as the HPA's ReplicaCalculator does. These are pure
// functions, which the autoscaler and `simulate` call.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "domain/api/cluster.hpp"

namespace tensor::hpa {

enum class PodPhase {
  Pending,
  WarmingUp,  // The pod runs, but its CPU use still shows its start-up.
  Running,
  Leaving,  // The pod is deleted, draining or failed.
};

struct PodSample {
  PodPhase phase = PodPhase::Running;
  std::optional<api::Milli> value;
  std::optional<api::Milli> request;
  int count = 1;  // The sample stands for this many equal pods.
};

struct Proposal {
  std::optional<int> replicas;  // This is absent if the metric failed.
  api::Milli reading = 0;       // This has the unit of the metric's target.
  // This says what could not be read. Even beside `replicas`, it keeps the pool from shrinking.
  std::string failure;
};

// Proposes a size from a Resource or a Pods metric.
[[nodiscard]] Proposal propose_per_pod(const api::Autoscaling& spec, const api::Metric& metric,
                                       int current, const std::vector<PodSample>& pods);

// Proposes a size from an External metric.
[[nodiscard]] Proposal propose_from_total(const api::Autoscaling& spec, const api::Metric& metric,
                                          int current, int ready_pods, api::Milli total);

// Decides whether a per-pod metric that asks for one task or none may have none. An idle process
// still uses some memory and CPU, so a Native job goes by `idle`, the time since any request.
[[nodiscard]] Proposal apply_zero_rule(const api::Job& job, const api::Metric& metric,
                                       Proposal proposal, Duration idle);

// Clamps a size to a whole number from 0 to 2^31 - 1.
[[nodiscard]] int saturate(double replicas);

}  // namespace tensor::hpa
