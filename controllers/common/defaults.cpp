// Fills in the two defaults of a cluster that depend on what is around it: whether it is encrypted,
// and its queue in Kueue. This implements Context::with_defaults().

#include "controllers/common/context.hpp"

namespace tensor::controllers {
namespace {

// Decides encryption for a cluster whose spec and status are silent, as after a restore or an
// adoption. It stays as its tasks or its Service are, and a new one gets the default.
bool is_encrypted(Caches& caches, const ClusterView& view) {
  const auto& cluster = *view.cluster;
  auto pods = caches.pods.orphans(cluster.meta.key.ns);
  for (const auto& [name, job] : view.jobs) {
    std::ranges::copy(caches.pods.owned_by(job.pool->meta), std::back_inserter(pods));
  }
  std::erase_if(pods, [&](const auto& pod) {
    return pod->cluster != cluster.meta.key.name || !pod->native || pod->is_gateway ||
           pod->meta.deletion;
  });
  if (!pods.empty()) return std::ranges::all_of(pods, &Pod::encrypted);
  const auto service = caches.services.find(cluster.meta, cluster.meta.key.name);
  if (!service) return cluster.spec.tls.enabled;
  return at(parse_json(service->text), {"metadata", "annotations"})
      .contains(topology::tls_annotation);
}

}  // namespace

ClusterView Context::with_defaults(ClusterView view) {
  const auto& [meta, spec, status] = *view.cluster;
  const bool encrypted =
      spec.tls.source == api::Tls::Source::Default ? is_encrypted(caches, view) : spec.tls.enabled;
  const bool in_default_queue = spec.queue.empty() && default_queues.exists(client, meta, clock());
  if (encrypted == spec.tls.enabled && !in_default_queue) return view;
  auto cluster = std::make_shared<api::Cluster>(*view.cluster);
  cluster->spec.tls.enabled = encrypted;
  if (in_default_queue) cluster->spec.queue = api::default_queue;
  view.cluster = std::move(cluster);
  return view;
}

}  // namespace tensor::controllers
