#pragma once

#include <mutex>

#include "controllers/pool/history.hpp"
#include "controllers/pool/plan.hpp"

namespace tensor::controllers {

// Carries out one pool's plans, and remembers what came of them.
class Executor {
 public:
  // Puts what it remembers into the snapshot.
  void recall(Snapshot& snapshot);

  // Returns when it wants to go on, if it left something undone.
  std::optional<Time> run(Context& context, const Snapshot& snapshot,
                          const RevisionHistory& history, const std::vector<Action>& actions);

 private:
  struct Inputs;

  void perform(const Inputs& inputs, const Create& action);
  void perform(const Inputs& inputs, const Drain& action);
  void perform(const Inputs& inputs, const Delete& action);
  void perform(const Inputs& inputs, const Relabel& action);
  void perform(const Inputs& inputs, const AnnotatePeers& action);
  [[nodiscard]] std::optional<Problem> make_pod(const Inputs& inputs, const Create& action,
                                                bool name_was_taken);

  std::mutex mutex_;  // Actions run side by side.
  std::map<int, int> crashes_;
  std::map<int, Problem> create_errors_;
  bool refused_ = false;  // This reconcile, for a reason that the next pod would meet too.
  Time retry_at_;
  Seconds retry_backoff_{0};
  std::int64_t generation_ = 0;
};

}  // namespace tensor::controllers
