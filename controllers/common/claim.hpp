// Claim decides which of several installed operators (Helm releases) that watch one namespace
// manages a cluster. It has no I/O and no clock. The cluster controller keeps one for each cluster.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "lib/support/clock.hpp"

namespace tensor::controllers {

inline constexpr const char* challenger_annotation = "tensor-operator.dev/challenger";

struct ClaimRecord {
  std::string holder;
  std::string challenger;
};

// The headless Service names the holder. Another release stands back, and now and then adds its own
// name as the challenger. A holder that is alive removes that name. If the name stays, the
// challenger takes over. So a lone release pays nothing, and none needs to read another's Lease.
class Claim {
 public:
  // Take writes our name as the holder's, and removes any challenger's.
  enum class Move { Hold, Take, Challenge, Wait };

  // How long a challenge must stand. It outlasts a change of leader within the holder's release.
  static constexpr Seconds patience{25};

  // `version` is the Service's resourceVersion.
  [[nodiscard]] Move observe(const ClaimRecord& record, std::uint64_t version,
                             const std::string& us, Time now) {
    if (record.holder.empty() || record.holder == us) {
      version_.reset();
      return record.holder.empty() || record.challenger.empty() ? Move::Hold : Move::Take;
    }
    if (version_ != version) due_ = version_ || !record.challenger.empty() ? now + patience : now;
    version_ = version;
    if (now < due_) return Move::Wait;
    return record.challenger.empty() ? Move::Challenge : Move::Take;
  }

  // Returns when a Wait ends, unless the Service changes first.
  [[nodiscard]] Time due() const { return due_; }

 private:
  std::optional<std::uint64_t> version_;
  Time due_;
};

}  // namespace tensor::controllers
