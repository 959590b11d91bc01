// Declares the Json type without its large header, for headers that only pass it along.
#pragma once

#include <nlohmann/json_fwd.hpp>

namespace tensor {

// Json keeps an object's keys sorted, so equal values have equal text.
using Json = nlohmann::json;

}  // namespace tensor
