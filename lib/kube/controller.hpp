// Controller runs a reconcile function over a work queue on several threads, never twice at once
// for one key, and retries an exception with backoff. Any thread may enqueue.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "lib/kube/work_queue.hpp"

namespace tensor::kube {

// Says when to reconcile a key again even if nothing changes, like RequeueAfter.
using Requeue = std::optional<Duration>;

[[nodiscard]] inline Requeue sooner(Requeue a, Requeue b) { return !a || (b && *b < *a) ? b : a; }

class Controller {
 public:
  using Reconcile = std::function<Requeue(const Key&)>;
  using Observer = std::function<void(Monotonic::duration took, bool failed)>;

  Controller(std::string name, Reconcile reconcile)
      : name_(std::move(name)), reconcile_(std::move(reconcile)) {}

  // Queues a key for a reconcile after `delay`. If it is queued already, the earlier time holds.
  void enqueue(const Key& key, Duration delay = {});
  // Queues a key for the next free thread, ahead of all that enqueue() was given.
  void enqueue_first(const Key& key);
  void start(int threads, Observer observer);
  // Waits for the reconciles in progress.
  void stop() { threads_.clear(); }

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] std::size_t backlog();
  // Returns whether a key has had to wait for a free thread for more than a moment.
  [[nodiscard]] bool behind();

 private:
  void work(const std::stop_token& stop);
  void process(const Key& key);

  std::string name_;
  Reconcile reconcile_;
  Observer observer_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  WorkQueue queue_;
  std::vector<std::jthread> threads_;
};

}  // namespace tensor::kube
