#pragma once

#include <algorithm>
#include <optional>

#include "lib/support/clock.hpp"

namespace tensor::controllers {

// A reconcile looks at every pod, and every pod's change asks for a reconcile, so a large pool that
// is starting would cost its size squared. This spaces its reconciles out once it has had a few in
// a row: a lone change is still acted on at once.
class RateLimiter {
 public:
  // How long to put this reconcile off, if at all.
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
