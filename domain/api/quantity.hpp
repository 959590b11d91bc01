// Parses and prints Kubernetes quantities, like resource.Quantity. These are pure functions.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "lib/support/json_fwd.hpp"

namespace tensor::api {

// Holds a quantity in thousandths, as the HPA does.
using Milli = std::int64_t;

// Reads a quantity such as 500m, 1.5Gi or 1e3, rounded up and saturated.
[[nodiscard]] std::optional<Milli> parse_quantity(std::string_view text);
// Reads a quantity from a JSON string or number.
[[nodiscard]] std::optional<Milli> read_quantity(const Json& value);
[[nodiscard]] Milli to_milli(double value);

// These write a value for people, such as 0.25, 12 or 1.5Gi.
[[nodiscard]] std::string format_number(Milli value);
[[nodiscard]] std::string format_bytes(Milli value);

}  // namespace tensor::api
