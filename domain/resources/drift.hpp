// Compares a live object with the desired one, and merges the two for an update, when the
// controllers ensure a child. These are pure functions.
#pragma once

#include "lib/support/json_fwd.hpp"

namespace tensor {

// Returns whether `live` needs repair. Added defaults and labels do not; added list items do.
[[nodiscard]] bool has_drifted(const Json& live, const Json& wanted);

// Returns the live object with the desired fields put back, ready for a PUT.
[[nodiscard]] Json repaired(Json live, const Json& wanted);

}  // namespace tensor
