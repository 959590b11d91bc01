// RateLimiter delays one object's reconciles after a burst, in proportion to its number of pods.
// Each reconcile reads every pod, so one for each pod's change would cost O(n²). It is not the work
// queue's retry backoff. ReconcileGate calls it, and it is not thread-safe.
#pragma once

#include <algorithm>
#include <optional>

#include "lib/support/clock.hpp"

namespace tensor::controllers {

class RateLimiter {
 public:
  // Returns how long to put this reconcile off. A lone change is never put off.
  [[nodiscard]] std::optional<Duration> delay(Monotonic::time_point now) const {
    const auto wait = paid_off_ - burst * cost_ - now;
    if (wait <= Monotonic::duration::zero()) return std::nullopt;
    return std::chrono::ceil<Duration>(wait);
  }

  void charge(std::size_t pods, Monotonic::time_point now) {
    cost_ = std::chrono::microseconds(100 * pods);
    paid_off_ = std::max(paid_off_, now) + cost_;
  }

 private:
  static constexpr int burst = 8;
  Monotonic::duration cost_{0};
  Monotonic::time_point paid_off_;
};

}  // namespace tensor::controllers
