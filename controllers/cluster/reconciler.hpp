#pragma once

#include "controllers/cluster/membership_pacer.hpp"
#include "controllers/cluster/report.hpp"
#include "controllers/common/context.hpp"
#include "controllers/common/reconcile_gate.hpp"
#include "controllers/common/state_map.hpp"
#include "lib/kube/controller.hpp"

namespace tensor::controllers {

// Gives each cluster its pools, its Service, its membership, its NetworkPolicy and its gateway.
class ClusterReconciler {
 public:
  explicit ClusterReconciler(Context& context);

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
    std::optional<Time> status_written;  // Or first wished to be.
    ReconcileGate gate;
  };
  class Reconcile;

  kube::Requeue reconcile(const kube::Key& key);

  Context& context_;
  StateMap<State> states_;
};

}  // namespace tensor::controllers
