// Reads fields out of JSON by path, like apimachinery's unstructured helpers. No reader throws:
// whatever is absent, or of another type, reads as empty.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include "lib/support/clock.hpp"
#include "lib/support/json_fwd.hpp"

namespace tensor {

using JsonPath = std::initializer_list<std::string_view>;

[[nodiscard]] const Json& at(const Json& json, JsonPath path);
[[nodiscard]] const Json::array_t& items_at(const Json& json, JsonPath path);
[[nodiscard]] const Json::object_t& members_at(const Json& json, JsonPath path);
[[nodiscard]] std::string text_at(const Json& json, JsonPath path, std::string_view fallback = "");
[[nodiscard]] bool flag_at(const Json& json, JsonPath path, bool fallback = false);
[[nodiscard]] std::optional<int> int_at(const Json& json, JsonPath path);
[[nodiscard]] std::optional<Time> time_at(const Json& json, JsonPath path);

// Returns null if the text is not JSON.
[[nodiscard]] Json parse_json(std::string_view text);
// Writes compact, canonical JSON. Bytes that are not UTF-8 are replaced.
[[nodiscard]] std::string dump(const Json& json);

}  // namespace tensor
