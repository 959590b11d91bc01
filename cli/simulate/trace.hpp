// Parses the CSV of load over time that `kubectl tensor simulate` replays, as programs and
// spreadsheets write it. It does no I/O.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "domain/api/quantity.hpp"
#include "lib/support/clock.hpp"

namespace tensor::cli {

inline constexpr std::size_t max_trace_bytes = 256U << 20U;

struct Trace {
  static constexpr api::Milli missing = -1;  // Marks a sample that was not taken.

  std::vector<Duration> times;                  // Rising, and never empty.
  std::vector<std::vector<api::Milli>> totals;  // Each metric has a value for each time.
  bool operator==(const Trace&) const = default;
};

// Reads a column of times and one for each of `metrics`. Throws InputError with `source`, the
// line and the cause.
[[nodiscard]] Trace parse_trace(std::string_view text, const std::string& source,
                                const std::vector<std::string>& metrics);

}  // namespace tensor::cli
