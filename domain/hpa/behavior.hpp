// Applies an HPA's `behavior` to a recommended size: stabilization windows, scaling policies and
// bounds. These are pure functions, which decide() calls.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "domain/api/autoscaling.hpp"
#include "domain/api/pool.hpp"

namespace tensor::hpa {

struct Recommendation {
  Time time;
  int replicas = 0;
};

// Holds the past recommendations and changes of size, each oldest first.
struct History {
  std::vector<Recommendation> recommendations;
  std::vector<api::ScaleEvent> events;
  // An event may really have happened this much sooner than its time.
  Duration uncertainty{0};
  bool slept = false;  // The pool reached zero under minReplicas 0, and has stayed there.
};

struct Allowance {
  int replicas = 0;
  int stabilized = 0;  // This is the size after the windows alone.
  // This becomes the reason of the ScalingLimited condition.
  std::string_view limit = reason::desired_within_range;
  std::optional<api::Policy> policy;  // The policy that limits the change, if one does.
  std::optional<Time> held_until;
};

// Returns whether a user has paused autoscaling, by scaling to 0 a pool whose minimum is higher.
[[nodiscard]] inline bool is_paused(const api::Autoscaling& spec, int current,
                                    const History& history) {
  return current == 0 && spec.min_replicas > 0 && !history.slept;
}

[[nodiscard]] Allowance apply_behavior(const api::Autoscaling& spec, int current,
                                       int recommendation, const History& history, Time now);

// Adds a recommendation, and drops whatever can no longer matter.
void remember(History& history, const api::Autoscaling& spec, Recommendation recommendation);

}  // namespace tensor::hpa
