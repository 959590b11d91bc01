// Holds the small JSON helpers that the parsers of TensorCluster and TensorPool share.
#pragma once

#include <algorithm>

#include "lib/support/json.hpp"

namespace tensor::api {

// Reads an enum by its `names`, which are in its order. Any other text reads as the first.
template <class Enum>
Enum enum_at(const Json& json, JsonPath path, std::initializer_list<std::string_view> names) {
  const auto found = std::ranges::find(names, text_at(json, path));
  return static_cast<Enum>(found == names.end() ? 0 : found - names.begin());
}

inline std::optional<Seconds> seconds_at(const Json& json, JsonPath path) {
  const auto count = int_at(json, path);
  return count ? std::optional(Seconds(*count)) : std::nullopt;
}

inline void set_if_any(Json& json, const char* key, const std::string& text) {
  if (!text.empty()) json[key] = text;
}

inline void set_if_any(Json& json, const char* key, const std::optional<Time>& time) {
  if (time) json[key] = format_time(*time);
}

}  // namespace tensor::api
