// The cluster controller reconciles a TensorCluster: it ensures the pools, Service, NetworkPolicy,
// membership ConfigMap and gateway, and sums the pools' statuses up. It creates no task's pod.
#pragma once

#include "controllers/cluster/certificates.hpp"
#include "controllers/cluster/membership_pacer.hpp"
#include "controllers/cluster/pod_group.hpp"
#include "controllers/cluster/report.hpp"
#include "controllers/common/context.hpp"
#include "controllers/common/reconcile_gate.hpp"
#include "controllers/common/state_map.hpp"
#include "controllers/federation/reconciler.hpp"
#include "lib/kube/controller.hpp"

namespace tensor::controllers {

class ClusterReconciler {
 public:
  ClusterReconciler(Context& context, FederationReconciler& federation);

  kube::Controller controller;

 private:
  struct State {
    Verified verified;
    std::optional<topology::Membership> published;
    MembershipPacer pacer;
    // Objects that could not be made are tried again then, or when the spec changes.
    Time retry_at;
    std::int64_t retry_generation = 0;
    std::map<std::string, Problem> problems;
    std::optional<Time> status_written;  // Before any write, this is when the first was wanted.
    Certificates certificates;
    PodGroup pod_group;
    Claim claim;
    ReconcileGate gate;
  };
  class Reconcile;

  kube::Requeue reconcile(const kube::Key& key);

  Context& context_;
  FederationReconciler& federation_;
  StateMap<State> states_;
};

}  // namespace tensor::controllers
