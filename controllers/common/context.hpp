#pragma once

#include <vector>

#include "controllers/common/children.hpp"
#include "controllers/common/scraper.hpp"
#include "domain/view/revision.hpp"
#include "domain/view/settings.hpp"
#include "domain/view/view.hpp"
#include "lib/kube/events.hpp"
#include "lib/kube/informer.hpp"

namespace tensor::controllers {

// The watches that all controllers share. They select by our label, so other workloads cost
// nothing.
class Caches {
 public:
  Caches(kube::Client& client, const std::vector<std::string>& namespaces, Seconds watch_timeout);

  kube::Informer<api::Cluster> clusters;
  kube::Informer<api::Pool> pools;
  kube::Informer<Pod> pods;
  kube::Informer<Revision> revisions;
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
  // Call before deciding anything, so that no earlier write's outcome is in doubt.
  void refresh_stale(const std::string& ns);

  // Without pods.
  [[nodiscard]] ClusterView view_of(std::shared_ptr<const api::Cluster> cluster);
  void add_pods(JobView& job) { job.pods = pods.owned_by(job.pool->meta); }
  // The view that holds this pool. Absent if the pool or its cluster is gone or going.
  [[nodiscard]] std::optional<ClusterView> view_around(const api::Pool* pool);
};

// What a reconciler works with. The operator owns it all.
struct Context {
  Settings settings;
  Clock clock;
  kube::Client& client;
  Caches& caches;
  kube::EventRecorder& events;
  Scraper& scraper;
  std::function<bool()> busy;  // Whether clusters or pools are queueing for their reconciles.

  // Server-side apply, so each manager keeps to its own fields and conditions.
  template <class T>
  std::shared_ptr<const T> write_status(kube::Informer<T>& informer, const kube::Meta& meta,
                                        const Json& status, const char* manager,
                                        bool only_if_unchanged = false) {
    return informer.write(meta.key, [&] {
      return apply_status(informer.resource(), meta, status, manager, only_if_unchanged);
    });
  }

  // Absent if the cluster has none.
  [[nodiscard]] std::optional<GatewayTarget> gateway_of(const api::Cluster& cluster,
                                                        const std::string& job);

  // Records an Event for each of these conditions that has come to hold, or changed its reason.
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
