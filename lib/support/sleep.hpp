#pragma once

#include <condition_variable>
#include <mutex>
#include <stop_token>

#include "lib/support/clock.hpp"

namespace tensor {

// False if a stop request cut it short.
inline bool sleep_for(Monotonic::duration duration, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, duration, [] { return false; });
  return !stop.stop_requested();
}

}  // namespace tensor
