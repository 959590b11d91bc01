// Compares a live object with the desired one, and merges the two for an update, when the
// controllers ensure a child. These are pure functions.
#pragma once

#include "lib/support/json_fwd.hpp"

namespace tensor {

// The server's defaults and other people's labels are no drift. An added list item or selector is.
[[nodiscard]] bool has_drifted(const Json& live, const Json& wanted);

// Returns the live object with the desired fields put back, ready for a PUT.
[[nodiscard]] Json repaired(Json live, const Json& wanted);

}  // namespace tensor
