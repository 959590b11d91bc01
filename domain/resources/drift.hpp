#pragma once

// How a live object is compared with the one that we want.

#include "lib/support/json_fwd.hpp"

namespace tensor {

// The server's defaults and other people's labels are no drift. An added list item or selector is.
[[nodiscard]] bool has_drifted(const Json& live, const Json& wanted);

// The live object with what we want put back, ready to replace it.
[[nodiscard]] Json repaired(Json live, const Json& wanted);

}  // namespace tensor
