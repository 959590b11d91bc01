#include "controllers/common/context.hpp"

namespace tensor::controllers {
namespace {

kube::WatchOptions labelled(Seconds timeout) {
  return {.label = topology::cluster_label, .timeout = timeout};
}

}  // namespace

Caches::Caches(kube::Client& client, const std::vector<std::string>& namespaces, Seconds timeout)
    : clusters(client, api::clusters, namespaces, {.timeout = timeout}, api::parse_cluster),
      pools(client, api::pools, namespaces, {.timeout = timeout}, api::parse_pool),
      pods(client, kube::pods, namespaces, labelled(timeout), parse_pod),
      revisions(client, kube::revisions, namespaces, labelled(timeout), parse_revision),
      limit_ranges(client, kube::limit_ranges, namespaces, {.timeout = timeout}, parse_limit_range),
      budgets(client, kube::disruption_budgets, namespaces, labelled(timeout)),
      services(client, kube::services, namespaces, labelled(timeout)),
      config_maps(client, kube::config_maps, namespaces, labelled(timeout)),
      network_policies(client, kube::network_policies, namespaces, labelled(timeout)),
      service_accounts(client, kube::service_accounts, namespaces, labelled(timeout)),
      roles(client, kube::roles, namespaces, labelled(timeout)),
      role_bindings(client, kube::role_bindings, namespaces, labelled(timeout)),
      deployments(client, kube::deployments, namespaces, labelled(timeout)) {}

std::vector<Children*> Caches::cluster_children() {
  return {&services, &config_maps,   &network_policies, &service_accounts,
          &roles,    &role_bindings, &deployments};
}

std::vector<kube::AnyInformer*> Caches::all() {
  std::vector<kube::AnyInformer*> watched{&clusters,  &pools,        &pods,
                                          &revisions, &limit_ranges, &budgets.informer};
  for (auto* children : cluster_children()) watched.push_back(&children->informer);
  return watched;
}

void Caches::refresh_stale(const std::string& ns) {
  for (auto* watched : all()) watched->refresh_stale(ns);
}

ClusterView Caches::view_of(std::shared_ptr<const api::Cluster> cluster) {
  ClusterView view{std::move(cluster)};
  for (auto& pool : pools.owned_by(view.cluster->meta)) {
    const auto job = pool->spec.job;
    if (pool->meta.key.name == topology::pool_name(view.cluster->meta.key.name, job)) {
      view.jobs[job].pool = std::move(pool);
    }
  }
  return view;
}

bool Caches::is_in_service(const Pod& pod) {
  const auto pool = pools.get({pod.meta.key.ns, pod.meta.owner_name});
  return pool && !pool->status.rollout.current_revision.empty();
}

std::optional<ClusterView> Caches::view_around(const api::Pool* pool) {
  if (pool == nullptr || pool->meta.deletion) return std::nullopt;
  auto cluster = clusters.get({pool->meta.key.ns, pool->spec.cluster});
  if (!cluster || cluster->meta.deletion) return std::nullopt;
  auto view = view_of(std::move(cluster));
  const auto* found = view.pool(pool->spec.job);
  if (found == nullptr || found->meta.uid != pool->meta.uid) return std::nullopt;
  return view;
}

bool Context::manages(const api::Cluster& cluster) {
  auto& services = caches.services.informer;
  auto service = services.get(cluster.meta.key);
  // The watch may bring another release's pool sooner than its Service.
  if (!service) service = services.fetch(cluster.meta.key);
  return !service || service->claim.holder.empty() ||
         service->claim.holder == settings.operator_name;
}

Json Context::apply_status(const kube::Resource& resource, const kube::Meta& meta,
                           const Json& status, const char* manager, bool only_if_unchanged) {
  auto object = kube::new_object(resource, meta.key);
  object["metadata"]["uid"] = meta.uid;
  if (only_if_unchanged) object["metadata"]["resourceVersion"] = std::to_string(meta.version);
  object["status"] = status;
  try {
    return client.apply(resource.path(meta.key) + "/status", object, manager);
  } catch (const kube::ApiError& error) {
    throw with_crd_remedy(error);
  }
}

std::optional<GatewayTarget> Context::gateway_of(const api::Cluster& cluster,
                                                 const std::string& job) {
  if (!cluster.runs_gateway()) return std::nullopt;
  const auto service =
      caches.services.find(cluster.meta, topology::gateway_name(cluster.meta.key.name));
  return GatewayTarget{cluster.meta, service ? service->cluster_ip : "", job};
}

void Context::record_events(const kube::Resource& resource, const kube::Meta& meta,
                            const api::Conditions& before, const api::Conditions& after) {
  for (const auto& condition : after) {
    const auto& type = condition.type;
    const auto* old = api::find(before, type);
    if (old != nullptr && old->holds == condition.holds && old->reason == condition.reason)
      continue;
    const bool bad =
        type == condition::scaling_active
            ? !condition.holds && condition.reason != reason::scaling_disabled
        : type == condition::federated
            ? !condition.holds && old != nullptr && old->holds
            : condition.holds && (type == condition::degraded || type == condition::failed);
    const bool is_milestone = condition.holds && (type == condition::succeeded ||
                                                  condition.reason == reason::rolling_update);
    if (bad || is_milestone)
      events.record(resource, meta, {bad, condition.reason, condition.message});
  }
}

}  // namespace tensor::controllers
