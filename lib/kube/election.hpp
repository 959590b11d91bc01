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
  // How long a leader that cannot reach the server waits before it exits. It stops writing at its
  // deadline, and resumes if the Lease is untouched, so it outlives a restart of the API server.
  static constexpr Seconds patience{120};

  explicit Election(std::string identity) : identity_(std::move(identity)) {}

  // Returns what to do about a Lease that was read at `now`.
  [[nodiscard]] Move observe(const LeaseRecord& record, Instant now);
  // Notes a successful write of the Lease, which was sent at `sent`.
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
