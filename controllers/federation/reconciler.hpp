// The federation controller registers each federated cluster in etcd, finds the other sites there,
// and reads the state of the links to them from the cluster's gateway. The cluster controller puts
// these Findings into the membership and the status. Run it on one thread, as Registry needs.
#pragma once

#include "controllers/common/context.hpp"
#include "controllers/common/state_map.hpp"
#include "controllers/federation/registry.hpp"
#include "lib/kube/controller.hpp"

namespace tensor::controllers {

class FederationReconciler {
 public:
  FederationReconciler(Context& context, FederationSettings settings);

  kube::Controller controller;
  // Called with each cluster whose findings have changed. Set it before the start.
  std::function<void(const kube::Key&)> on_change;

  // Returns the name of this operator's site, which is empty if it was given none.
  [[nodiscard]] const std::string& site() const { return registry_.settings().site; }
  // Returns the latest findings for a cluster that has spec.federation. Any thread may call it.
  [[nodiscard]] Findings findings(const api::Cluster& cluster);

 private:
  struct State {
    Monotonic::time_point next_sync;
    Monotonic::time_point next_read;
    Monotonic::time_point last_report = Monotonic::now();  // When the gateway last responded.
    std::future<GatewayLoad> report;
    std::vector<std::string> warnings;
  };

  kube::Requeue reconcile(const kube::Key& key);
  void sync(const std::shared_ptr<const api::Cluster>& cluster, State& state, Findings& found);
  void read_links(const api::Cluster& cluster, State& state, Findings& found);

  Context& context_;
  Registry registry_;
  StateMap<State> states_;
  std::mutex mutex_;
  std::map<kube::Key, Findings> findings_;
};

}  // namespace tensor::controllers
