// Builds the JSON of each object that a TensorCluster or a TensorPool owns. These are pure
// functions, which the controllers and `kubectl tensor render` call.
#pragma once

#include "domain/topology/membership.hpp"
#include "domain/view/revision.hpp"
#include "domain/view/settings.hpp"
#include "domain/view/view.hpp"

namespace tensor {

// On the headless Service, names the cluster's operator. See controllers/common/claim.hpp.
inline constexpr const char* operator_annotation = "tensor-operator.dev/operator";

// These start an object with our labels, and with the cluster or the pool as its controller.
[[nodiscard]] Json owned_object(const kube::Resource& resource, const std::string& name,
                                const api::Cluster& cluster);
[[nodiscard]] Json owned_object(const kube::Resource& resource, const std::string& name,
                                const api::Pool& pool);
[[nodiscard]] Json pool_labels(const api::PoolSpec& pool);

[[nodiscard]] Json pool_object(const api::Cluster& cluster, const api::PoolSpec& spec);
[[nodiscard]] Json headless_service(const api::Cluster& cluster, const Settings& settings);
[[nodiscard]] Json membership_config_map(const api::Cluster& cluster,
                                         const topology::Membership& membership);
[[nodiscard]] Json network_policy(const api::Cluster& cluster, const Settings& settings);

[[nodiscard]] Json revision_object(const api::Pool& pool, const RevisionSpec& revision_spec,
                                   int number);
[[nodiscard]] Json disruption_budget(const api::Pool& pool, int min_available);

[[nodiscard]] Json pod_labels(const api::PoolSpec& pool, int index, const std::string& revision);
// Builds a task's pod. The view must hold the job's pool. Throws InputError for a bad template.
[[nodiscard]] Json task_pod(const ClusterView& view, const api::Job& job,
                            const RevisionSpec& revision_spec, int index, const Settings& settings);

// Takes the user id that task_pod() gives an image of the user's own back out, for clusters that
// assign ids themselves, as OpenShift does. Returns false if the pod has no such id.
bool drop_default_user(Json& pod, const RevisionSpec& revision_spec);

}  // namespace tensor
