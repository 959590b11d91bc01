// PodsFirst says when a new cluster puts off the writes that no pod waits for: its statuses, its
// membership and its PodDisruptionBudgets. They cost the API server as much as its pods do, so they
// wait while other clusters are still getting theirs. It is thread-safe, and has no clock.
#pragma once

#include <mutex>

#include "domain/api/cluster.hpp"
#include "domain/view/pod.hpp"

namespace tensor::controllers {

// Returns whether a cluster has yet to get its first status.
[[nodiscard]] inline bool is_new(const api::Cluster& it) { return it.status.conditions.empty(); }
// Returns whether this is a task's pod that nothing has happened to since it was made.
[[nodiscard]] bool is_untouched(const Pod& pod);

class PodsFirst {
 public:
  // The longest that a write is put off, counted from the cluster's first reconcile.
  static constexpr Seconds bound{8};
  // Clusters count as served once none has come or got a pod for this long. So one that cannot get
  // its pods, as under a quota, holds up no other.
  static constexpr Duration pause{500};

  // These are told of every change that the informers see.
  void observe(const api::Cluster& cluster, Time now);
  void observe(const Pod& pod, Time now);

  // Returns until when the writes are put off, or nothing if they are due, as they are once one of
  // `pods` runs or has a problem. `since` is when the caller first reconciled its object.
  [[nodiscard]] std::optional<Time> deferred_until(const api::Cluster& cluster, const Pods& pods,
                                                   Time since, Time now) const;

 private:
  void note(const kube::Key& cluster, Time now);

  mutable std::mutex mutex_;
  kube::Key latest_;  // This cluster was the last to come or to get a pod, at `latest_at_`.
  Time latest_at_;
  Time others_at_;  // This is the last time that any other did.
};

}  // namespace tensor::controllers
