#include "controllers/federation/site.hpp"

#include <algorithm>

#include "lib/support/logging.hpp"
#include "lib/support/text.hpp"

namespace tensor::controllers {
namespace {

constexpr Seconds answers_last{10};

// Returns "" while there is none.
std::string outside_address(Caches& caches, const api::Cluster& cluster,
                            const api::Federation& federation) {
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

Problem no_address(const api::Cluster& cluster, const api::Federation& federation) {
  if (federation.service_type.empty()) {
    return {reason::no_address,
            "other sites cannot reach this gateway; set federation.address or serviceType"};
  }
  return {reason::no_address, "waiting for the Service " +
                                  topology::site_name(cluster.meta.key.name) +
                                  " to get an address; or set federation.address"};
}

}  // namespace

void Site::join(Context& context, const api::Cluster& cluster, topology::Membership& next,
                const std::optional<topology::Membership>& published) {
  const auto& federation = cluster.spec.federation;
  if (!federation || !cluster.runs_gateway()) {
    context.registry.withdraw(cluster.meta.key);
    *this = {};
    return;
  }
  const auto address = outside_address(context.caches, cluster, *federation);
  const auto [sites, problem] =
      context.registry.publish(cluster.meta.key, {federation->name, address, next});
  const auto& site = context.registry.settings().site;
  FederationStatus status{.problem = problem};
  if (!problem && address.empty()) status.problem = no_address(cluster, *federation);
  if (!status.problem && !sites) status.problem = {reason::reconciling, "registering in etcd"};

  if (!site.empty()) {
    topology::Federation joined{federation->name, site, federation->overflow};
    if (sites) {
      joined.others = sites->others;
    } else if (published && published->federation && published->federation->name == joined.name) {
      joined.others = published->federation->others;
    }
    ask_gateway(context, cluster, status);
    add_sites(status, joined, address);
    next.federation = std::move(joined);
  }
  for (const auto& warning : sites ? sites->warnings : warned_) {
    if (std::ranges::find(warned_, warning) != warned_.end()) continue;
    log::warning(warning, {{"cluster", cluster.meta.key.text()}});
    context.events.record(api::clusters, cluster.meta, {true, "MalformedRecord", warning});
  }
  if (sites) warned_ = sites->warnings;
  status_ = std::move(status);
}

void Site::ask_gateway(Context& context, const api::Cluster& cluster, FederationStatus& status) {
  if (!links_) links_ = std::make_shared<Links>();
  const std::lock_guard lock(links_->mutex);
  const auto now = Monotonic::now();
  if (now - links_->answered < answers_last) {
    status.sites = links_->sites.value_or(cluster.status.sites);
  }
  const auto gateway = context.gateway_of(cluster, "");
  if (links_->asking || now < next_question_ || !gateway) return;
  links_->asking = true;
  next_question_ = now + interval;
  context.scraper.in_background([&scraper = context.scraper, target = *gateway, links = links_] {
    std::optional<std::vector<api::SiteStatus>> sites;
    try {
      sites = scraper.read_gateway(target).sites;
    } catch (const std::exception& error) {
      log::debug("cannot ask a gateway about its sites", {{"error", error.what()}});
    }
    const std::lock_guard done(links->mutex);
    links->asking = false;
    if (!sites) return;
    links->sites = std::move(sites);
    links->answered = Monotonic::now();
  });
}

}  // namespace tensor::controllers
