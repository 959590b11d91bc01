// Election holds the rules of leader election for one candidate, which Lease carries out. It has no
// I/O, no clock and no lock, so tests can drive it.
#pragma once

#include <string>

#include "lib/support/clock.hpp"

namespace tensor::kube {

// Holds what a Lease says. Its times are never compared with ours, because clocks differ.
struct LeaseRecord {
  std::string holder;
  std::string version;
  Seconds duration{0};
};

class Election {
 public:
  using Instant = Monotonic::time_point;
  enum class Move { Claim, Wait, Quit };

  static constexpr Seconds lease_duration{15};
  static constexpr Seconds renew_deadline{10};
  // A leader that cannot reach the server stops writing at its deadline, but carries on if the
  // Lease turns out to be untouched. That spares a restart whenever the API server has one.
  static constexpr Seconds patience{120};

  explicit Election(std::string identity) : identity_(std::move(identity)) {}

  // `now` is when the record arrived.
  [[nodiscard]] Move observe(const LeaseRecord& record, Instant now);
  // `sent` is when the accepted claim left us.
  void claimed(Instant sent) { last_claim_ = sent; }

  [[nodiscard]] bool has_led() const { return last_claim_.has_value(); }
  [[nodiscard]] bool may_write(Instant now) const {
    return last_claim_ && now < *last_claim_ + renew_deadline;
  }
  [[nodiscard]] bool out_of_patience(Instant now) const {
    return last_claim_ && now >= *last_claim_ + patience;
  }

 private:
  std::string identity_;
  std::string seen_version_;
  Instant seen_since_;
  std::optional<Instant> last_claim_;
};

}  // namespace tensor::kube
