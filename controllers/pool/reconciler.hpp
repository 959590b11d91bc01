// The pool controller reconciles a TensorPool, much as a StatefulSet's does: it owns the job's
// pods, ControllerRevisions and PodDisruptionBudget. It gathers a Snapshot, and step() decides.
#pragma once

#include "controllers/common/reconcile_gate.hpp"
#include "controllers/common/state_map.hpp"
#include "controllers/pool/drain_watch.hpp"
#include "controllers/pool/executor.hpp"
#include "lib/kube/controller.hpp"

namespace tensor::controllers {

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
    std::optional<Time> status_written;  // Before any write, this is the first reconcile.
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
