#pragma once

// When a run is over.

#include <optional>

#include "domain/view/view.hpp"

namespace tensor {

// The tasks whose success is the run's: the first so many of each job.
[[nodiscard]] topology::JobSizes deciding_tasks(const ClusterView& view);

[[nodiscard]] int count_failures(const ClusterView& view);

// The Succeeded or Failed condition that the pools' stored outcomes call for, if any.
[[nodiscard]] std::optional<api::Condition> verdict(const ClusterView& view, Time now);

}  // namespace tensor
