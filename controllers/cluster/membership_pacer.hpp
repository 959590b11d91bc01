// MembershipPacer batches the cluster controller's writes of the ConfigMap that lists all tasks, as
// a write for each new task would cost O(n²) bytes. Losses never wait. It is not thread-safe.
#pragma once

#include <optional>

#include "domain/topology/membership.hpp"
#include "domain/view/pod.hpp"
#include "lib/support/clock.hpp"

namespace tensor::controllers {

class MembershipPacer {
 public:
  // Returns when to write `next`, which differs from `published`.
  [[nodiscard]] Time due(const topology::Membership& published, const topology::Membership& next,
                         Time now);
  void published(const topology::Membership& membership);

 private:
  int most_ready_ = 0;
  int last_progress_ = -1;
  Time last_change_;
  std::optional<Time> first_change_;
};

// Returns how long a cluster's reconcile may wait after a change to this pod. Each reconcile reads
// every pod, and a task's pod that was only just made gives clients nothing to use.
[[nodiscard]] Duration reconcile_delay(const Pod& pod);

}  // namespace tensor::controllers
