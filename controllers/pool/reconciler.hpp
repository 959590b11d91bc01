#pragma once

#include "controllers/common/memories.hpp"
#include "controllers/common/turns.hpp"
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
  struct Memory {
    RevisionHistory history;
    Executor executor;
    DrainWatch drains;
    Verified verified;
    std::optional<Time> status_written;  // Or its first turn.
    Turns turns;
  };

  kube::Requeue reconcile(const kube::Key& key);
  kube::Requeue take_turn(Snapshot snapshot, Memory& memory);
  kube::Requeue watch_drains(Snapshot& snapshot, Memory& memory);
  kube::Requeue publish(const Snapshot& snapshot, const api::Pool& stored, Memory& memory);
  void enqueue_jobs(const kube::Key& cluster, const std::function<bool(const api::Job&)>& chosen);

  Context& context_;
  Memories<Memory> memories_;
};

}  // namespace tensor::controllers
