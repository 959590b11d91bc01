// Outages records when the operator could not act, because it was stopped, frozen or cut off from
// the API server. Progress deadlines do not count that time. It is thread-safe, and has no clock.
#pragma once

#include <algorithm>
#include <mutex>
#include <optional>
#include <vector>

#include "lib/support/clock.hpp"

namespace tensor::controllers {

struct Outage {
  Time from;
  Time to;
  bool operator==(const Outage&) const = default;
};

class Outages {
 public:
  // Call this when the controllers start, with the last leader's term. Of any other time before
  // now, nothing is known, so it does not count.
  void start(Time acquired, Time renewed, Time now) {
    const std::lock_guard lock(mutex_);
    past_ = {{Time(), std::min(acquired, now)}, {std::min(renewed, now), now}};
    since_.reset();
    awake_ = now;
  }

  // Call this several times a second from then on. A longer silence was a freeze.
  void note_awake(Time now) {
    const std::lock_guard lock(mutex_);
    catch_up(now);
  }

  // Notes a request's status. 0, for no reply, and a load balancer's 502 to 504 begin an outage.
  // Only a request that was sent during the outage can end it. A watch, for one, reports its 200
  // as it closes, which says nothing about the present.
  void observe(int status, Duration took, Time now) {
    const std::lock_guard lock(mutex_);
    catch_up(now);
    if (status == 0 || (status >= 502 && status <= 504)) {
      since_ = since_.value_or(now);
    } else if (since_ && now - took >= *since_) {
      if (now - *since_ >= Seconds(1)) add({*since_, now});
      since_.reset();
    }
  }

  // Returns the outages, oldest first. One that has not ended reaches up to now.
  [[nodiscard]] std::vector<Outage> until(Time now) {
    const std::lock_guard lock(mutex_);
    catch_up(now);
    auto all = past_;
    if (since_) all.push_back({*since_, std::max(now, *since_)});
    return all;
  }

 private:
  static constexpr std::size_t max_kept = 64;
  static constexpr Seconds longest_pause{3};

  void catch_up(Time now) {
    if (!awake_) return;
    if (!since_ && now - *awake_ > longest_pause) add({*awake_, now});
    awake_ = std::max(*awake_, now);
  }

  void add(const Outage& outage) {
    past_.push_back(outage);
    if (past_.size() <= max_kept) return;
    past_[1].from = past_[0].from;
    past_.erase(past_.begin());
  }

  std::mutex mutex_;
  std::optional<Time> awake_;
  std::vector<Outage> past_;
  std::optional<Time> since_;
};

}  // namespace tensor::controllers
