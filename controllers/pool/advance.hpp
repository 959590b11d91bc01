#pragma once

// What a pool must not forget: its rollout, its group's restarts and its tasks' outcomes. These
// are stored before anything is done about them, so an operator may die at any point.

#include "controllers/pool/snapshot.hpp"

namespace tensor::controllers {

// The same snapshot, with status.rollout, status.group and status.run brought up to date.
[[nodiscard]] Snapshot advance(Snapshot snapshot);

// The stored rollout, or a new one if the template has changed.
[[nodiscard]] api::RolloutState rollout_at_start(const Snapshot& snapshot);

// A pod that shows the new revision to have missed its deadline, or null.
[[nodiscard]] const Pod* overdue_pod(const Snapshot& snapshot);

// "demo-worker-2 is not ready: ImagePullBackOff: ..."
[[nodiscard]] std::string describe_unready(const Pod& pod);

}  // namespace tensor::controllers
