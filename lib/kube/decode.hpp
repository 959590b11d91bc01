#pragma once

// Reads the API server's JSON. There is a lot of it, so simdjson does the parsing, and values are
// built only for what is used.

#include <functional>
#include <string_view>

#include "lib/kube/object.hpp"

namespace tensor::kube {

// An object, a list or a watch event, without managedFields. Null if the text is not JSON.
[[nodiscard]] Json decode(std::string_view text);

// Given an object's key and version, says whether it is known already.
using IsKnown = std::function<bool(const Key&, std::uint64_t version)>;

// Likewise, but where an event adds or modifies a known object, keeps only its version, as a
// bookmark.
[[nodiscard]] Json decode_event(std::string_view text, const IsKnown& is_known);

}  // namespace tensor::kube
