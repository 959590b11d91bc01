#include "worker/activity.hpp"

#include <algorithm>

namespace tensor::worker {

bool is_work(std::string_view grpc_method) {
  return !grpc_method.starts_with("/grpc.") && !grpc_method.starts_with("/tensor.") &&
         !grpc_method.starts_with("/tensorflow.ProfilerService/") &&
         !grpc_method.starts_with("/tensorflow.CoordinationService/") &&
         grpc_method != "/tensorflow.eager.EagerService/KeepAlive" &&
         grpc_method != "/tensorflow.WorkerService/GetStatus";
}

void Activity::begin() {
  const std::lock_guard lock(mutex_);
  ++in_flight_;
  ++total_;
}

void Activity::end(std::int64_t requests, Clock::time_point now) {
  const std::lock_guard lock(mutex_);
  in_flight_ -= requests;
  last_busy_ = std::max(last_busy_, now);
}

Activity::Reading Activity::read(Clock::time_point now) const {
  const std::lock_guard lock(mutex_);
  const bool idle = in_flight_ == 0 && now > last_busy_;
  return {in_flight_, total_, idle ? now - last_busy_ : Clock::duration::zero()};
}

}  // namespace tensor::worker
