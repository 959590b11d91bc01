// Tells Kueue, Volcano and the scheduler plugins about a cluster. These are pure functions.
#pragma once

#include "domain/view/view.hpp"

namespace tensor {

// Adds what its queue and its pod group need to a task's pod.
void add_scheduling(Json& pod, const ClusterView& view, const api::Job& job);

[[nodiscard]] kube::Resource pod_group_resource(const api::Scheduling& scheduling);
[[nodiscard]] Json pod_group(const ClusterView& view, const api::Scheduling& scheduling);

}  // namespace tensor
