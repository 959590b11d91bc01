// Decides whether a run, which is a cluster with a runPolicy, has succeeded or failed. These are
// pure functions, which the cluster and pool controllers call.
#pragma once

#include <optional>

#include "domain/view/view.hpp"

namespace tensor {

inline constexpr const char* stock_tensorflow_needs =
    "stock TensorFlow can reach Native tasks only in a cluster that is made with "
    "spec.tls.enabled: false";

// Returns the tasks whose success is the run's, as the first so many of each job.
[[nodiscard]] topology::JobSizes deciding_tasks(const ClusterView& view);

[[nodiscard]] int count_failures(const ClusterView& view);

// Returns whether a job has no more to do: the run's outcome is known, or awaits only the
// evaluator.
[[nodiscard]] bool is_done(const ClusterView& view, const api::Job& job, Time now);

// Returns the Succeeded or Failed condition that the pools' stored outcomes call for, if any.
[[nodiscard]] std::optional<api::Condition> verdict(const ClusterView& view, Time now);

}  // namespace tensor
