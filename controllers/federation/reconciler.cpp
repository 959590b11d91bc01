#include "controllers/federation/reconciler.hpp"

#include <algorithm>

#include "lib/support/logging.hpp"
#include "lib/support/text.hpp"

namespace tensor::controllers {
namespace {

constexpr Seconds read_interval{1};
constexpr Seconds report_lifetime{10};

// Returns the address at which other sites reach the gateway, or "" while there is none.
std::string outside_address(Caches& caches, const api::Cluster& cluster) {
  const auto& federation = *cluster.spec.federation;
  if (!federation.address.empty()) return federation.address;
  const auto& [ns, name] = cluster.meta.key;
  const auto service = caches.services.find(cluster.meta, topology::site_name(name));
  if (!service) return "";
  if (federation.service_type == "LoadBalancer") {
    return service->ingress.empty() ? "" : host_port(service->ingress, topology::gateway_port);
  }
  const auto port =
      int_at(items_at(parse_json(service->text), {"spec", "ports"}).at(0), {"nodePort"});
  for (const auto& pod : caches.pods.named({ns, topology::gateway_name(name)})) {
    if (port && pod->cluster == name && !pod->node_ip.empty() && !pod->exit) {
      return host_port(pod->node_ip, *port);
    }
  }
  return "";
}

Problem no_address(const api::Cluster& cluster) {
  if (cluster.spec.federation->service_type.empty()) {
    return {reason::no_address,
            "other sites cannot reach this gateway; set federation.address or serviceType"};
  }
  return {reason::no_address, "waiting for the Service " +
                                  topology::site_name(cluster.meta.key.name) +
                                  " to get an address; or set federation.address"};
}

}  // namespace

FederationReconciler::FederationReconciler(Context& context, FederationSettings settings)
    : controller("federation", [this](const kube::Key& key) { return reconcile(key); }),
      context_(context),
      registry_(std::move(settings)) {
  context.caches.clusters.on_change([this](const api::Cluster& cluster) {
    if (cluster.spec.federation) controller.enqueue(cluster.meta.key);
  });
}

Findings FederationReconciler::findings(const api::Cluster& cluster) {
  const Findings none{cluster.meta.uid, cluster.spec.federation->name};
  const std::lock_guard lock(mutex_);
  const auto found = findings_.find(cluster.meta.key);
  const bool is_current = found != findings_.end() && found->second.uid == none.uid &&
                          found->second.federation == none.federation;
  return is_current ? found->second : none;
}

kube::Requeue FederationReconciler::reconcile(const kube::Key& key) {
  const auto cluster = context_.caches.clusters.get(key);
  const bool is_federated = cluster && !cluster->meta.deletion && is_site(*cluster);
  if (!is_federated || !context_.manages(*cluster)) {
    states_.forget(key);
    const bool is_withdrawn = registry_.withdraw(key);
    const std::lock_guard lock(mutex_);
    findings_.erase(key);
    return is_withdrawn && !is_federated ? kube::Requeue() : Registry::interval;
  }
  auto& state = states_.of(cluster->meta);
  const auto before = findings(*cluster);
  auto found = before;
  if (Monotonic::now() >= state.next_sync) sync(cluster, state, found);
  if (!site().empty()) read_links(*cluster, state, found);
  if (found != before) {
    const std::lock_guard lock(mutex_);
    findings_[key] = std::move(found);
    on_change(key);
  }
  return read_interval;
}

// Registers the cluster, and takes the other sites from etcd. The known ones stay if that fails.
void FederationReconciler::sync(const std::shared_ptr<const api::Cluster>& cluster, State& state,
                                Findings& found) {
  state.next_sync = Monotonic::now() + Registry::interval;
  auto view = context_.caches.view_of(cluster);
  for (auto& [name, job] : view.jobs) context_.caches.add_pods(job);
  found.address = outside_address(context_.caches, *cluster);
  auto [sites, problem] = registry_.publish(
      {found.federation, *found.address, current_membership(view, context_.settings)});
  found.problem = !problem && found.address->empty() ? no_address(*cluster) : problem;
  if (!sites) return;
  for (const auto& warning : sites->warnings) {
    if (std::ranges::find(state.warnings, warning) != state.warnings.end()) continue;
    log::warning(warning, {{"cluster", cluster->meta.key.text()}});
    context_.events.record(api::clusters, cluster->meta, {true, "MalformedRecord", warning});
  }
  state.warnings = std::move(sites->warnings);
  found.others = std::move(sites->others);
}

// Takes the gateway's report on its links, if one has come, and starts to read the next.
void FederationReconciler::read_links(const api::Cluster& cluster, State& state, Findings& found) {
  const auto now = Monotonic::now();
  if (is_ready(state.report)) {
    try {
      found.links = state.report.get().sites;
      state.last_report = now;
    } catch (const std::exception& error) {
      log::debug("cannot read a gateway's links to other sites", {{"error", error.what()}});
      if (now - state.last_report >= report_lifetime) found.links.emplace();
    }
  }
  if (state.report.valid() || now < state.next_read) return;
  state.next_read = now + read_interval;
  const auto gateway = *context_.gateway_of(cluster, "");
  state.report =
      context_.scraper.async([=, this] { return context_.scraper.read_gateway(gateway); });
}

}  // namespace tensor::controllers
