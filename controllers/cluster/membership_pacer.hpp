#pragma once

#include <optional>

#include "domain/topology/membership.hpp"
#include "lib/support/clock.hpp"

namespace tensor::controllers {

// Decides when a changed membership is written. Each write costs the whole cluster's size, so
// writing each new task of a large cluster would cost that size squared.
class MembershipPacer {
 public:
  // When `next`, which differs from `published`, is due.
  [[nodiscard]] Time due(const topology::Membership& published, const topology::Membership& next,
                         Time now);
  void published(const topology::Membership& membership);

 private:
  int most_ready_ = 0;
  int last_progress_ = -1;
  Time last_change_;
  std::optional<Time> first_change_;
};

}  // namespace tensor::controllers
