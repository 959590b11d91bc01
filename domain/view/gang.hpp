// Works out a cluster's gang: the tasks that cannot work apart, and so must be given quota or nodes
// all together. These are pure functions, and those that look at pods need every job's.
#pragma once

#include "domain/view/view.hpp"

namespace tensor {

// A gang that is queued for this long lacks quota. Kueue admits a mere replacement much sooner.
inline constexpr Seconds long_wait{30};

[[nodiscard]] bool is_in_gang(const api::Job& job);
// Returns each gang job's number of tasks that have yet to succeed.
[[nodiscard]] topology::JobSizes gang_sizes(const ClusterView& view);
[[nodiscard]] int gang_size(const ClusterView& view);

// Returns the Kueue pod group for a new pod of the gang, whose name ends in its first size. It is
// empty while pods from before the cluster was queued run, as no group could then be complete.
[[nodiscard]] std::string kueue_group(const ClusterView& view);
// Returns whether a pod's Kueue group has the wrong size or queue, which Kueue cannot change.
[[nodiscard]] bool is_of_old_gang(const ClusterView& view, const Pod& pod);

// Returns whether every pod of the gang exists, and none is queued.
[[nodiscard]] bool is_gang_admitted(const ClusterView& view);
// Returns since when the gang has been queued, if no part of it runs.
[[nodiscard]] std::optional<Time> gang_queued_since(const ClusterView& view);

}  // namespace tensor
