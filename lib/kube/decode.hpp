// Parses the API server's JSON with simdjson for the Client and the Watcher, from any thread. It
// drops managedFields, and skips the body of a watch event that the cache already holds.
#pragma once

#include <functional>
#include <string_view>

#include "lib/kube/object.hpp"

namespace tensor::kube {

// Parses an object, a list or a watch event, without managedFields. Bad JSON gives null.
[[nodiscard]] Json decode(std::string_view text);

// Parses a list, and returns its metadata. Only one item is in memory at a time, so each goes to
// `take`, which must not parse anything itself.
[[nodiscard]] Json decode_list(std::string_view text, const std::function<void(const Json&)>& take);

// Says whether an object at this version is in the cache already.
using IsKnown = std::function<bool(const Key&, std::uint64_t version)>;

// Parses a watch event. One that adds or modifies a known object becomes a bookmark.
[[nodiscard]] Json decode_event(std::string_view text, const IsKnown& is_known);

}  // namespace tensor::kube
