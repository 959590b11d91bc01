// Runs one reconcile of a pool, and stores its decisions in the status before it touches pods. All
// I/O goes through callbacks, so the reconciler and the simulation test share this code.
#pragma once

#include <functional>

#include "controllers/pool/plan.hpp"

namespace tensor::controllers {

// Holds a step's side effects. A write that fails throws, which ends the step.
struct PoolEffects {
  std::function<void(const api::PoolStatus&)> write_status;
  std::function<void(const Snapshot&, const std::vector<Action>&)> act;
  std::function<Plan(const Snapshot&)> planner = plan;  // The simulation plants its bugs here.
};

// Returns whether the two differ in what must be stored before the plan is carried out.
[[nodiscard]] bool must_store(const api::PoolStatus& status, const api::PoolStatus& stored);

// Runs the step, and returns when to run again. `stored` is the server's status, from `written`.
// Before `deferred_until`, a status is written only for a problem, or for an action that needs it.
std::optional<Time> step(Snapshot snapshot, const api::PoolStatus& stored, Time written,
                         const PoolEffects& effects, std::optional<Time> deferred_until = {});

}  // namespace tensor::controllers
