#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace tensor {

using Duration = std::chrono::milliseconds;
using Seconds = std::chrono::seconds;
// Wall time, because deadlines are stored in objects and outlive the process.
using Time = std::chrono::sys_time<Duration>;
using Clock = std::function<Time()>;
// For intervals that stay inside one process.
using Monotonic = std::chrono::steady_clock;

[[nodiscard]] Time wall_time();

// RFC 3339 in UTC, cut to whole seconds: Kubernetes' Time.
[[nodiscard]] std::string format_time(Time time);
// With exactly six fractional digits: Kubernetes' MicroTime.
[[nodiscard]] std::string format_micro_time(Time time);
[[nodiscard]] std::optional<Time> parse_time(std::string_view text);
// Reads Go's form, such as 90s or 1.5h, rounded up and cut to a century. None is negative.
[[nodiscard]] std::optional<Duration> parse_duration(std::string_view text);

}  // namespace tensor
