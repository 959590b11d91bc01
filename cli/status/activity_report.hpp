// Makes the tables of `kubectl tensor status` that say who is doing what. These are pure functions.
#pragma once

#include <string>

#include "lib/support/clock.hpp"
#include "lib/support/json_fwd.hpp"

namespace tensor::cli {

// Describes the TensorCluster of a run that the Python package has started.
[[nodiscard]] Json run_report(const Json& object);

// Formats a status report's `clients` and `runs` as tables, or returns "" if there are none.
[[nodiscard]] std::string activity_text(const Json& report, bool colour);

}  // namespace tensor::cli
