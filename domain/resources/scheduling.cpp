#include "domain/resources/scheduling.hpp"

#include <algorithm>

#include "domain/resources/objects.hpp"
#include "domain/view/gang.hpp"
#include "lib/support/json.hpp"

namespace tensor {
namespace {

bool is_volcano(const api::Scheduling& scheduling) {
  return scheduling.pod_group == api::PodGroupKind::Volcano;
}

void join_queue(Json& metadata, const ClusterView& view, const api::Job& job) {
  const auto& spec = view.cluster->spec;
  metadata["labels"][api::queue_label] = spec.queue;
  if (!spec.queue_priority.empty()) {
    metadata["labels"].emplace(api::queue_priority_label, spec.queue_priority);
  }
  if (const auto group = is_in_gang(job) ? kueue_group(view) : ""; !group.empty()) {
    metadata["labels"][kueue_group_label] = group;
    metadata["annotations"][kueue_size_annotation] = std::to_string(gang_size(view));
    // Otherwise Kueue takes back, for good, the quota of a pod that exits with 0, as a drained task
    // does, and never admits its replacement.
    metadata["annotations"][kueue_serving_annotation] = "true";
  }
}

void join_pod_group(Json& pod, const std::string& name, const api::Scheduling& scheduling,
                    const api::Job& job) {
  const char* usual = is_volcano(scheduling) ? "volcano" : "scheduler-plugins-scheduler";
  pod["spec"].emplace("schedulerName",
                      scheduling.scheduler_name.empty() ? usual : scheduling.scheduler_name);
  if (!scheduling.priority_class.empty()) {
    pod["spec"].emplace("priorityClassName", scheduling.priority_class);
  }
  auto& metadata = pod["metadata"];
  if (is_volcano(scheduling)) {
    // Every task counts against the queue, and minTaskMember says which of them must start.
    metadata["annotations"][volcano_group_annotation] = name;
    metadata["annotations"]["volcano.sh/task-spec"] = job.name;
    if (!scheduling.queue.empty())
      metadata["annotations"][volcano_queue_annotation] = scheduling.queue;
    // Preemption only counts members, so it would take `ps` as readily as an elastic worker.
    if (is_in_gang(job)) metadata["annotations"].emplace("volcano.sh/preemptable", "false");
  } else if (is_in_gang(job) || scheduling.min_available) {
    // The plugins only count members, so an elastic worker could pass for `ps`.
    metadata["labels"][plugins_group_label] = name;
  }
}

}  // namespace

void add_scheduling(Json& pod, const ClusterView& view, const api::Job& job) {
  const auto& cluster = *view.cluster;
  if (!cluster.spec.queue.empty()) join_queue(pod["metadata"], view, job);
  if (const auto& scheduling = cluster.spec.scheduling) {
    join_pod_group(pod, cluster.meta.key.name, *scheduling, job);
  }
}

kube::Resource pod_group_resource(const api::Scheduling& scheduling) {
  return {is_volcano(scheduling) ? "scheduling.volcano.sh/v1beta1" : "scheduling.x-k8s.io/v1alpha1",
          "PodGroup", "podgroups"};
}

Json pod_group(const ClusterView& view, const api::Scheduling& scheduling) {
  auto object =
      owned_object(pod_group_resource(scheduling), view.cluster->meta.key.name, *view.cluster);
  auto& spec = object["spec"];
  int members = 0;
  for (const auto& [job, size] : scheduling.min_available ? view.sizes() : gang_sizes(view)) {
    members += size;
    if (is_volcano(scheduling) && !scheduling.min_available) spec["minTaskMember"][job] = size;
  }
  // A minimum above the cluster's size could never be met.
  spec["minMember"] = std::max(1, std::min(members, scheduling.min_available.value_or(members)));
  if (scheduling.min_resources != "{}") spec["minResources"] = parse_json(scheduling.min_resources);
  if (scheduling.timeout_seconds) spec["scheduleTimeoutSeconds"] = *scheduling.timeout_seconds;
  if (!scheduling.queue.empty()) spec["queue"] = scheduling.queue;
  if (is_volcano(scheduling) && !scheduling.priority_class.empty()) {
    spec["priorityClassName"] = scheduling.priority_class;
  }
  return object;
}

}  // namespace tensor
