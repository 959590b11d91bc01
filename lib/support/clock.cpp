#include "lib/support/clock.hpp"

#include <algorithm>
#include <cmath>

#include <absl/time/time.h>

namespace tensor {
namespace {

std::string format_utc(const char* pattern, Time time) {
  const auto instant = absl::FromUnixMillis(time.time_since_epoch().count());
  return absl::FormatTime(pattern, instant, absl::UTCTimeZone());
}

}  // namespace

Time wall_time() { return std::chrono::floor<Duration>(std::chrono::system_clock::now()); }

std::string format_time(Time time) { return format_utc("%E4Y-%m-%dT%H:%M:%SZ", time); }
std::string format_micro_time(Time time) { return format_utc("%E4Y-%m-%dT%H:%M:%E6SZ", time); }

std::optional<Time> parse_time(std::string_view text) {
  absl::Time time;
  if (!absl::ParseTime(absl::RFC3339_full, text, &time, nullptr)) return std::nullopt;
  // Abseil also reads "infinite-future" and years of any length, which would overflow our sums.
  if (std::abs(absl::ToUDate(time)) > 1e15) return std::nullopt;
  return Time(Duration(absl::ToUnixMillis(time)));
}

std::optional<Duration> parse_duration(std::string_view text) {
  absl::Duration span;
  if (!absl::ParseDuration(text, &span) || span < absl::ZeroDuration()) return std::nullopt;
  span = std::min(absl::Ceil(span, absl::Milliseconds(1)), absl::Hours(100 * 365 * 24));
  return absl::ToChronoMilliseconds(span);
}

}  // namespace tensor
