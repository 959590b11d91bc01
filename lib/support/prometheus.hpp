#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace tensor {

// Reads these names from Prometheus' text format, each summed over its labels. Throws
// std::runtime_error if one is missing, or is not a finite number from 0 up.
[[nodiscard]] std::map<std::string, double> parse_exposition(std::string_view text,
                                                             const std::vector<std::string>& names);

}  // namespace tensor
