#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <string_view>

namespace tensor::worker {

// False for the calls that clients make merely to see whether the worker is alive.
[[nodiscard]] bool is_work(std::string_view grpc_method);

// Counts requests, from any thread.
class Activity {
 public:
  using Clock = std::chrono::steady_clock;
  struct Reading {
    std::int64_t in_flight = 0;
    std::int64_t total = 0;
    Clock::duration idle{};  // Zero while a request is in flight.
  };

  explicit Activity(Clock::time_point now) : last_busy_(now) {}

  void begin();
  void end(std::int64_t requests, Clock::time_point now);
  [[nodiscard]] Reading read(Clock::time_point now) const;

 private:
  mutable std::mutex mutex_;
  std::int64_t in_flight_ = 0;
  std::int64_t total_ = 0;
  Clock::time_point last_busy_;
};

}  // namespace tensor::worker
