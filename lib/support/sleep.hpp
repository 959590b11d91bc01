// Sleeps in a way that a stop request can cut short, so that background threads end promptly.
#pragma once

#include <condition_variable>
#include <mutex>
#include <stop_token>

#include "lib/support/clock.hpp"

namespace tensor {

// Returns false if a stop was requested.
inline bool sleep_for(Monotonic::duration duration, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, duration, [] { return false; });
  return !stop.stop_requested();
}

}  // namespace tensor
