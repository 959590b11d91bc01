// Advances the TensorPool status fields that must survive an operator restart: the rollout, the
// restarts of tasks that restart together, and task outcomes. step() calls these pure functions.
#pragma once

#include "controllers/pool/snapshot.hpp"

namespace tensor::controllers {

// Returns the snapshot with status.rollout, status.group and status.run brought up to date.
[[nodiscard]] Snapshot advance(Snapshot snapshot);

// Returns the stored rollout, or a new one if the template has changed.
[[nodiscard]] api::RolloutState rollout_at_start(const Snapshot& snapshot);

// Returns a pod that shows the new revision to have missed its deadline, or null.
[[nodiscard]] const Pod* overdue_pod(const Snapshot& snapshot);

// Words a pod's trouble, as in "demo-worker-2 is not ready: ImagePullBackOff: ...".
[[nodiscard]] std::string describe_unready(const Pod& pod);

}  // namespace tensor::controllers
