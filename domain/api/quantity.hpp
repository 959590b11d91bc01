#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "lib/support/json_fwd.hpp"

namespace tensor::api {

// Thousandths, as the HPA reckons.
using Milli = std::int64_t;

// A Kubernetes quantity such as 500m, 1.5Gi or 1e3, rounded up and saturated.
[[nodiscard]] std::optional<Milli> parse_quantity(std::string_view text);
// From a string or a number.
[[nodiscard]] std::optional<Milli> read_quantity(const Json& value);
[[nodiscard]] Milli to_milli(double value);

// For people: 0.25, 12, 1.5Gi.
[[nodiscard]] std::string format_number(Milli value);
[[nodiscard]] std::string format_bytes(Milli value);

}  // namespace tensor::api
