// Activity counts the gRPC requests that the worker serves, which the operator autoscales and
// drains by. The gRPC hooks write it and /metrics reads it. It is thread-safe.
#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <string_view>

namespace tensor::worker {

// Returns false for the calls that clients make merely to see whether the worker is alive.
[[nodiscard]] bool is_work(std::string_view grpc_method);

class Activity {
 public:
  using Clock = std::chrono::steady_clock;
  struct Reading {
    std::int64_t in_flight = 0;
    std::int64_t total = 0;
    Clock::duration idle{};  // This is zero while a request is in flight.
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
