// Builds the JSON of each object that a TensorCluster or a TensorPool owns. These are pure
// functions, which the controllers and `kubectl tensor render` call.
#pragma once

#include <set>

#include "domain/topology/membership.hpp"
#include "domain/view/revision.hpp"
#include "domain/view/settings.hpp"
#include "domain/view/view.hpp"

namespace tensor {

// A NetworkPolicy lists every operator's namespace here, so that two releases do not fight over it.
inline constexpr const char* operators_annotation = "tensor-operator.dev/operator-namespaces";

// These start an object with our labels, and with the cluster or the pool as its controller.
[[nodiscard]] Json owned_object(const kube::Resource& resource, const std::string& name,
                                const api::Cluster& cluster);
[[nodiscard]] Json owned_object(const kube::Resource& resource, const std::string& name,
                                const api::Pool& pool);
[[nodiscard]] Json pool_labels(const api::PoolSpec& pool);
[[nodiscard]] const Json& health_probes();
[[nodiscard]] Json restricted_security_context();

[[nodiscard]] Json pool_object(const api::Cluster& cluster, const api::PoolSpec& spec);
[[nodiscard]] Json headless_service(const api::Cluster& cluster);
[[nodiscard]] Json membership_config_map(const api::Cluster& cluster,
                                         const topology::Membership& membership);
[[nodiscard]] Json network_policy(const api::Cluster& cluster,
                                  const std::set<std::string>& operator_namespaces);

[[nodiscard]] api::GatewayPin gateway_pin(const api::Cluster& cluster, const Settings& settings);
[[nodiscard]] Json gateway_service_account(const api::Cluster& cluster);
[[nodiscard]] Json gateway_role(const api::Cluster& cluster);
[[nodiscard]] Json gateway_role_binding(const api::Cluster& cluster);
[[nodiscard]] Json gateway_service(const api::Cluster& cluster);
[[nodiscard]] Json gateway_deployment(const api::Cluster& cluster, const Settings& settings);

[[nodiscard]] Json revision_object(const api::Pool& pool, const RevisionSpec& revision_spec,
                                   int number);
[[nodiscard]] Json disruption_budget(const api::Pool& pool, int max_unavailable);

[[nodiscard]] Json pod_labels(const api::PoolSpec& pool, int index, const std::string& revision);
// The view must hold the job's pool. Throws InputError if the template cannot become a pod.
[[nodiscard]] Json task_pod(const ClusterView& view, const api::Job& job,
                            const RevisionSpec& revision_spec, int index, const Settings& settings);

// Returns whether a job asks for a GPU that the default, CPU-only worker cannot use.
[[nodiscard]] bool wastes_gpu(const RevisionSpec& revision_spec);

}  // namespace tensor
