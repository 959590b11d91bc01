#include "domain/resources/desired.hpp"

#include "lib/support/json.hpp"

namespace tensor {

DesiredChildren desired(const ClusterView& view, const Settings& settings,
                        const topology::Membership& membership,
                        const std::set<std::string>& operator_namespaces) {
  const auto& cluster = *view.cluster;
  const auto& name = cluster.meta.key.name;
  const auto version = cluster.meta.version;
  const auto gateway = topology::gateway_name(name);
  DesiredChildren children{
      .network = {{kube::network_policies, name, version,
                   [&] { return network_policy(cluster, operator_namespaces); }},
                  {kube::services, name, version, [&] { return headless_service(cluster); }}},
      .membership = {kube::config_maps, topology::membership_name(name),
                     static_cast<std::uint64_t>(membership.generation),
                     [&] { return membership_config_map(cluster, membership); }},
      .gateway = {
          {kube::service_accounts, gateway, version,
           [&] { return gateway_service_account(cluster); }},
          {kube::roles, gateway, version, [&] { return gateway_role(cluster); }},
          {kube::role_bindings, gateway, version, [&] { return gateway_role_binding(cluster); }},
          {kube::services, gateway, version, [&] { return gateway_service(cluster); }},
          {kube::deployments, gateway, version,
           [&] { return gateway_deployment(cluster, settings); }}}};
  for (const auto& job : cluster.spec.jobs)
    children.pools.push_back(pool_spec(cluster, job, view.pool(job.name)));
  if (!cluster.spec.network_policy) children.network.front().make = nullptr;
  if (!cluster.runs_gateway()) {
    for (auto& object : children.gateway) object.make = nullptr;
  }
  return children;
}

}  // namespace tensor
