// Holds what the controllers share, as controller-runtime's Manager does: the informers, the
// client, the event recorder and the clock. The operator owns it, and it is thread-safe.
#pragma once

#include <vector>

#include "controllers/common/children.hpp"
#include "controllers/common/default_queues.hpp"
#include "controllers/common/outages.hpp"
#include "controllers/common/pods_first.hpp"
#include "controllers/common/scraper.hpp"
#include "domain/view/revision.hpp"
#include "domain/view/settings.hpp"
#include "domain/view/view.hpp"
#include "lib/kube/events.hpp"
#include "lib/kube/informer.hpp"

namespace tensor::controllers {

// Holds every informer. Those of the kinds that we make select by our label, to spare memory.
class Caches {
 public:
  Caches(kube::Client& client, const std::vector<std::string>& namespaces, Seconds watch_timeout);

  kube::Informer<api::Cluster> clusters;
  kube::Informer<api::Pool> pools;
  kube::Informer<Pod> pods;
  kube::Informer<Revision> revisions;
  kube::Informer<LimitRange> limit_ranges;
  Children budgets;
  Children services;
  Children config_maps;
  Children network_policies;
  Children service_accounts;
  Children roles;
  Children role_bindings;
  Children deployments;

  [[nodiscard]] std::vector<Children*> cluster_children();
  [[nodiscard]] std::vector<kube::AnyInformer*> all();
  // Rereads each object whose last write had an unknown outcome. Call it before deciding anything.
  void refresh_stale(const std::string& ns);

  // Returns the cluster with its pools. add_pods() adds the pods where they are needed.
  [[nodiscard]] ClusterView view_of(std::shared_ptr<const api::Cluster> cluster);
  void add_pods(JobView& job) { job.pods = pods.owned_by(job.pool->meta); }
  // Returns whether a pod is of a pool that has served, so that clients may be waiting on it.
  [[nodiscard]] bool is_in_service(const Pod& pod);
  // Returns the view that holds this pool, unless the pool or its cluster is gone or being deleted.
  [[nodiscard]] std::optional<ClusterView> view_around(const api::Pool* pool);
};

struct Context {
  Settings settings;
  Clock clock;
  kube::Client& client;
  Caches& caches;
  kube::EventRecorder& events;
  Scraper& scraper;
  std::function<bool()> busy;  // This is true while a work queue has a backlog.
  Outages& outages;
  DefaultQueues default_queues;
  PodsFirst pods_first;

  // Fills in a cluster's encryption and queue, so that all controllers decide from the same spec.
  [[nodiscard]] ClusterView with_defaults(ClusterView view);
  // Returns false if another release has claimed the cluster. See common/claim.hpp.
  [[nodiscard]] bool manages(const api::Cluster& cluster);

  // Writes a status by server-side apply, so each manager keeps to its own fields and conditions.
  template <class T>
  std::shared_ptr<const T> write_status(kube::Informer<T>& informer, const kube::Meta& meta,
                                        const Json& status, const char* manager,
                                        bool only_if_unchanged = false) {
    return informer.write(meta.key, [&] {
      return apply_status(informer.resource(), meta, status, manager, only_if_unchanged);
    });
  }

  // Returns where to read the gateway's load for a job, or nothing if the cluster runs no gateway.
  [[nodiscard]] std::optional<GatewayTarget> gateway_of(const api::Cluster& cluster,
                                                        const std::string& job);

  // Records an Event when a fault begins or changes its reason, a rollout starts, or a run ends.
  void record_events(const kube::Resource& resource, const kube::Meta& meta,
                     const api::Conditions& before, const api::Conditions& after);

  [[nodiscard]] std::optional<Duration> until(std::optional<Time> time) const {
    if (!time) return std::nullopt;
    return std::max(*time - clock(), Duration(1));
  }

  [[nodiscard]] Json apply_status(const kube::Resource& resource, const kube::Meta& meta,
                                  const Json& status, const char* manager, bool only_if_unchanged);
};

}  // namespace tensor::controllers
