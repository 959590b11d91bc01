#include "lib/kube/lease.hpp"

#include <utility>

#include "lib/support/json.hpp"
#include "lib/support/logging.hpp"
#include "lib/support/sleep.hpp"

namespace tensor::kube {

Lease::Lease(const Config& config, Key key, const std::string& identity,
             const ClientOptions& options)
    : client_(config, {.timeout = Seconds(4), .retries = 0, .on_reply = options.on_reply}),
      key_(std::move(key)),
      identity_(identity),
      election_(identity) {}

bool Lease::may_write() {
  const std::lock_guard lock(mutex_);
  return election_.may_write(Monotonic::now());
}

Lease::Term Lease::previous_term() {
  const std::lock_guard lock(mutex_);
  return previous_term_;
}

void Lease::run(const std::stop_token& stop) {
  Duration pause{0};
  while (sleep_for(pause, stop)) {
    pause = Duration(500);
    try {
      const auto move = acquire_or_renew();
      if (move == Election::Move::Quit) return;
      pause = Seconds(move == Election::Move::Claim ? 2 : 1);
    } catch (const ApiError& error) {
      log::warning("cannot read or write the Lease",
                   {{"lease", key_.text()}, {"error", error.what()}});
      const std::lock_guard lock(mutex_);
      if (election_.out_of_patience(Monotonic::now())) return;
    }
  }
}

Election::Move Lease::acquire_or_renew() {
  auto lease = client_.find(leases.path(key_));
  const bool exists = !lease.is_null();
  const LeaseRecord record{text_at(lease, {"spec", "holderIdentity"}),
                           text_at(lease, {"metadata", "resourceVersion"}),
                           Seconds(int_at(lease, {"spec", "leaseDurationSeconds"}).value_or(0))};
  std::unique_lock lock(mutex_);
  const auto now = Monotonic::now();
  const auto move = election_.observe(record, now);
  const auto acquired = time_at(lease, {"spec", "acquireTime"});
  const auto renewed = time_at(lease, {"spec", "renewTime"});
  if (record.holder != identity_ && acquired && renewed) previous_term_ = {*acquired, *renewed};
  lock.unlock();
  if (move == Election::Move::Wait &&
      std::exchange(reported_holder_, record.holder) != record.holder) {
    log::info("standing by", {{"lease", key_.text()}, {"holder", record.holder}});
  }
  if (move != Election::Move::Claim) return move;

  if (!exists) lease = new_object(leases, key_);
  auto& spec = lease["spec"];
  spec["renewTime"] = format_micro_time(wall_time());
  spec["leaseDurationSeconds"] = Election::lease_duration.count();
  // A term that lapsed starts anew, so that a successor can tell since when someone was at work.
  if (record.holder != identity_ ||
      (renewed && wall_time() - *renewed > Election::renew_deadline)) {
    spec["acquireTime"] = format_micro_time(wall_time());
  }
  if (record.holder != identity_) {
    spec["holderIdentity"] = identity_;
    spec["leaseTransitions"] = int_at(spec, {"leaseTransitions"}).value_or(-1) + 1;
  }
  if (exists) {
    client_.replace(leases.path(key_), lease);
  } else {
    client_.create(leases.collection(key_.ns), lease);
  }
  lock.lock();
  election_.claimed(now);
  return move;
}

void Lease::release() {
  try {
    auto lease = client_.find(leases.path(key_));
    if (text_at(lease, {"spec", "holderIdentity"}) != identity_) return;
    lease["spec"]["holderIdentity"] = "";
    client_.replace(leases.path(key_), lease);
  } catch (const ApiError& error) {
    log::warning("cannot release the Lease, which will expire instead", {{"error", error.what()}});
  }
}

}  // namespace tensor::kube
