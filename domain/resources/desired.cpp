#include "domain/resources/desired.hpp"

#include "lib/support/json.hpp"

namespace tensor {

DesiredChildren desired(const ClusterView& view, const Settings& settings,
                        const topology::Membership& membership, const GatewaySurroundings& around) {
  const auto& cluster = *view.cluster;
  const auto& name = cluster.meta.key.name;
  const auto version = cluster.meta.version;
  const auto gateway = topology::gateway_name(name);
  // Every write gets a higher version than all before it, so this sum grows with any of them.
  auto surroundings = version;
  for (const auto& range : around.limit_ranges) surroundings += range->meta.version;
  DesiredChildren children{
      .service = {kube::services, name, version,
                  [&] { return headless_service(cluster, settings); }},
      .network_policy = {kube::network_policies, name, version,
                         [&] { return network_policy(cluster, settings); }},
      .membership = {kube::config_maps, topology::membership_name(name),
                     static_cast<std::uint64_t>(membership.generation),
                     [&] { return membership_config_map(cluster, membership); }},
      .gateway = {
          {kube::service_accounts, gateway, version,
           [&] { return gateway_service_account(cluster); }},
          {kube::roles, gateway, version, [&] { return gateway_role(cluster); }},
          {kube::role_bindings, gateway, version, [&] { return gateway_role_binding(cluster); }},
          {kube::services, gateway, version, [&] { return gateway_service(cluster, settings); }},
          {kube::deployments, gateway, surroundings,
           [&] { return gateway_deployment(cluster, settings, around); }}}};
  for (const auto& job : cluster.spec.jobs)
    children.pools.push_back(pool_spec(cluster, job, view.pool(job.name)));
  if (!cluster.spec.network_policy) children.network_policy.make = nullptr;
  const auto& federation = cluster.spec.federation;
  const auto site = topology::site_name(name);
  children.gateway.push_back({kube::network_policies, site, version});
  if (federation && cluster.spec.network_policy) {
    children.gateway.back().make = [&] { return site_network_policy(cluster); };
  }
  children.gateway.push_back({kube::services, site, version});
  if (federation && !federation->service_type.empty()) {
    children.gateway.back().make = [&] { return site_service(cluster); };
  }
  if (!cluster.runs_gateway()) {
    for (auto& object : children.gateway) object.make = nullptr;
  }
  return children;
}

DesiredObject desired_budget(const api::Pool& pool, const api::Job& job, int size) {
  const auto& done = pool.status.run.succeeded;
  const int running = size - static_cast<int>(std::distance(done.begin(), done.lower_bound(size)));
  // The budget says how many pods must stay up. If it said how many may be down, Kubernetes would
  // have to read the pool's size, and after a failed read it evicts nothing until a pod changes.
  const int kept = std::max(0, running - job.rollout.allowed_down(running));
  DesiredObject budget{kube::disruption_budgets, pool.meta.key.name,
                       static_cast<std::uint64_t>(kept)};
  if (job.disruption_budget) budget.make = [&pool, kept] { return disruption_budget(pool, kept); };
  return budget;
}

}  // namespace tensor
