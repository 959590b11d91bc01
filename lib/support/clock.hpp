// Defines the time types of all our programs, and converts them to and from Kubernetes' text.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace tensor {

using Duration = std::chrono::milliseconds;
using Seconds = std::chrono::seconds;
// A Time is wall-clock time, because deadlines are stored in objects and outlive a process.
using Time = std::chrono::sys_time<Duration>;
using Clock = std::function<Time()>;
// Monotonic measures intervals inside one process.
using Monotonic = std::chrono::steady_clock;

[[nodiscard]] Time wall_time();

// Writes RFC 3339 in UTC, cut to whole seconds, like metav1.Time.
[[nodiscard]] std::string format_time(Time time);
// Writes exactly six fractional digits, like metav1.MicroTime.
[[nodiscard]] std::string format_micro_time(Time time);
[[nodiscard]] std::optional<Time> parse_time(std::string_view text);
// Reads a Go duration that is not negative, such as 90s or 1.5h. Rounds up, and caps at a century.
[[nodiscard]] std::optional<Duration> parse_duration(std::string_view text);

}  // namespace tensor
