// Executor carries out a pool's plan with parallel API requests, and remembers failed creates and
// crashes for their backoff. Only the pool's reconcile may call it.
#pragma once

#include <mutex>

#include "controllers/pool/history.hpp"
#include "controllers/pool/plan.hpp"

namespace tensor::controllers {

class Executor {
 public:
  // Copies the remembered crashes and create errors into the snapshot.
  void recall(Snapshot& snapshot);

  // Returns when it wants to go on, if it left something undone.
  std::optional<Time> run(Context& context, const Snapshot& snapshot,
                          const RevisionHistory& history, const std::vector<Action>& actions);

 private:
  struct Inputs;

  void attempt(const Inputs& inputs, const Action& action);
  void perform(const Inputs& inputs, const Create& action);
  void perform(const Inputs& inputs, const Drain& action);
  void perform(const Inputs& inputs, const Delete& action);
  void perform(const Inputs& inputs, const Relabel& action);
  void perform(const Inputs& inputs, const AnnotatePeers& action);
  void perform(const Inputs& inputs, const CloseGang& action);
  void perform(const Inputs& inputs, const RecountGang& action);
  [[nodiscard]] std::optional<Problem> make_pod(const Inputs& inputs, const Create& action,
                                                bool name_was_taken);

  std::mutex mutex_;  // This guards what follows, as actions run in parallel.
  std::map<int, int> crashes_;
  std::map<int, Problem> create_errors_;
  std::map<std::string, Problem> pod_errors_;  // The key is the UID of a pod that we cannot change.
  bool refused_ = false;                       // A create failed in a way that the next would too.
  Time retry_at_;
  Seconds retry_backoff_{0};
  std::int64_t generation_ = 0;
};

}  // namespace tensor::controllers
