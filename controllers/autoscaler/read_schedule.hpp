// ReadSchedule spares a large pool most of its scrapes while its load is steady. A few sentinel
// tasks are read in every round, and the others take turns, until the sentinels show a change. It
// does no I/O and is not thread-safe.
#pragma once

#include "controllers/autoscaler/readings.hpp"

namespace tensor::controllers {

class ReadSchedule {
 public:
  static constexpr std::size_t largest_small_pool = 128;  // Up to here, every task is a sentinel.
  static constexpr int rounds_per_turn = 15;              // This is how often an HPA reads a pod.

  // Returns the tasks to read first, from those that serve.
  [[nodiscard]] static Pods sentinels(const Pods& pods);
  // Returns the other tasks to read in this round, once `readings` has the sentinels'.
  [[nodiscard]] Pods others(const api::Job& job, const Pods& pods, const Readings& readings,
                            Time now);

 private:
  [[nodiscard]] bool has_moved(const api::Job& job, const std::vector<hpa::Proposal>& level) const;

  int turn_ = 0;
  int full_rounds_left_ = 0;
  std::vector<hpa::Proposal> level_;  // The sentinels showed this at their last change.
};

}  // namespace tensor::controllers
