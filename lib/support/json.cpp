#include "lib/support/json.hpp"

#include <algorithm>
#include <limits>

namespace tensor {

const Json& at(const Json& json, JsonPath path) {
  static const Json absent;
  const Json* value = &json;
  for (const auto key : path) {
    const auto found = value->find(key);
    if (found == value->end()) return absent;
    value = &*found;
  }
  return *value;
}

const Json::array_t& items_at(const Json& json, JsonPath path) {
  static const Json::array_t none;
  const auto& value = at(json, path);
  return value.is_array() ? value.get_ref<const Json::array_t&>() : none;
}

const Json::object_t& members_at(const Json& json, JsonPath path) {
  static const Json::object_t none;
  const auto& value = at(json, path);
  return value.is_object() ? value.get_ref<const Json::object_t&>() : none;
}

std::string text_at(const Json& json, JsonPath path, std::string_view fallback) {
  const auto& value = at(json, path);
  return value.is_string() ? value.get<std::string>() : std::string(fallback);
}

bool flag_at(const Json& json, JsonPath path, bool fallback) {
  const auto& value = at(json, path);
  return value.is_boolean() ? value.get<bool>() : fallback;
}

std::optional<int> int_at(const Json& json, JsonPath path) {
  using Limits = std::numeric_limits<int>;
  const auto& value = at(json, path);
  if (!value.is_number()) return std::nullopt;
  return static_cast<int>(std::clamp<double>(value.get<double>(), Limits::min(), Limits::max()));
}

std::optional<Time> time_at(const Json& json, JsonPath path) {
  return parse_time(text_at(json, path));
}

Json parse_json(std::string_view text) {
  auto json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (json.is_discarded()) return nullptr;
  return json;
}

std::string dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace tensor
