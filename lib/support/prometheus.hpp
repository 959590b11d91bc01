// Reads values and rates out of a Prometheus /metrics page. These are pure functions.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "lib/support/clock.hpp"

namespace tensor {

// Reads these names from Prometheus' text format, each summed over its labels. Throws
// std::runtime_error if one is missing, or is not a finite number from 0 up.
[[nodiscard]] std::map<std::string, double> parse_exposition(std::string_view text,
                                                             const std::vector<std::string>& names);

// Over a shorter span, a counter's rate would be mostly the jitter of the two reads.
inline constexpr Duration shortest_rate_span{500};

// Returns a counter's growth per second, or nothing if it was reset or the span is too short.
[[nodiscard]] inline std::optional<double> counter_rate(double before, double after,
                                                        std::chrono::duration<double> span) {
  if (span < shortest_rate_span || after < before) return std::nullopt;
  return (after - before) / span.count();
}

}  // namespace tensor
