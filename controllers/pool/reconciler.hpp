#pragma once

#include "controllers/common/reconcile_gate.hpp"
#include "controllers/common/state_map.hpp"
#include "controllers/pool/drain_watch.hpp"
#include "controllers/pool/executor.hpp"
#include "lib/kube/controller.hpp"

namespace tensor::controllers {

// Gives each pool its pods, its revisions and its disruption budget.
class PoolReconciler {
 public:
  explicit PoolReconciler(Context& context);

  kube::Controller controller;

 private:
  struct State {
    RevisionHistory history;
    Executor executor;
    DrainWatch drains;
    Verified verified;
    std::optional<Time> status_written;  // Or its first reconcile.
    ReconcileGate gate;
  };

  kube::Requeue reconcile(const kube::Key& key);
  kube::Requeue reconcile_pods(Snapshot snapshot, State& state);
  kube::Requeue watch_drains(Snapshot& snapshot, State& state);
  void publish(const api::Pool& stored, const api::PoolStatus& status);
  void enqueue_jobs(const kube::Key& cluster, const std::function<bool(const api::Job&)>& chosen);

  Context& context_;
  StateMap<State> states_;
};

}  // namespace tensor::controllers
