#pragma once

#include <nlohmann/json_fwd.hpp>

namespace tensor {

// Keeps an object's keys sorted, so equal values have equal text.
using Json = nlohmann::json;

}  // namespace tensor
