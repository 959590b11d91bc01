#include "lib/kube/decode.hpp"

#include <cstdint>

#include <simdjson.h>

#include "lib/support/json.hpp"
#include "lib/support/text.hpp"

namespace tensor::kube {
namespace {

using simdjson::dom::element;
using simdjson::dom::element_type;

// Says where a value stands, so that only an object's own managedFields go, and not a template's.
enum class Place : std::uint8_t { Top, Resource, Metadata, Elsewhere };

Place place_of(Place parent, std::string_view key) {
  if (parent == Place::Top && (key == "object" || key == "items")) return Place::Resource;
  const bool in_resource = parent == Place::Top || parent == Place::Resource;
  return in_resource && key == "metadata" ? Place::Metadata : Place::Elsewhere;
}

Json build(element value, Place place) {
  switch (value.type()) {
    case element_type::OBJECT: {
      Json::object_t members;
      for (const auto [key, member] : simdjson::dom::object(value)) {
        if (place == Place::Metadata && key == "managedFields") continue;
        members.insert_or_assign(std::string(key), build(member, place_of(place, key)));
      }
      return members;
    }
    case element_type::ARRAY: {
      const simdjson::dom::array source(value);
      Json::array_t items;
      items.reserve(source.size());
      for (const auto item : source) items.push_back(build(item, place));
      return items;
    }
    case element_type::STRING:
      return std::string_view(value);
    case element_type::INT64:
      // nlohmann's own parser tells them apart in this way.
      return std::int64_t(value) < 0 ? Json(std::int64_t(value)) : Json(std::uint64_t(value));
    case element_type::UINT64:
      return std::uint64_t(value);
    case element_type::DOUBLE:
      return double(value);
    case element_type::BOOL:
      return bool(value);
    default:
      return nullptr;
  }
}

std::string_view text_of(simdjson::simdjson_result<element> value) {
  std::string_view text;
  return value.get(text) == simdjson::SUCCESS ? text : "";
}

template <class Read>
Json parse(std::string_view text, const Read& read) {
  // A parser keeps buffers of many times its largest text, so only a small one is kept.
  thread_local simdjson::dom::parser kept;
  simdjson::dom::parser fresh;
  auto& parser = text.size() <= 8192 ? kept : fresh;
  element top;
  // The server stores deeper nesting and longer numbers than simdjson reads, and one such object
  // must not stop a whole watch.
  if (parser.parse(text.data(), text.size()).get(top) != simdjson::SUCCESS) return parse_json(text);
  return read(top);
}

}  // namespace

Json decode(std::string_view text) {
  return parse(text, [](element top) { return build(top, Place::Top); });
}

Json decode_list(std::string_view text, const std::function<void(const Json&)>& take) {
  const auto rest = parse(text, [&](element list) {
    Json without_items;
    if (element meta; list["metadata"].get(meta) == simdjson::SUCCESS) {
      without_items["metadata"] = build(meta, Place::Metadata);
    }
    if (simdjson::dom::array items; list["items"].get(items) == simdjson::SUCCESS) {
      for (const auto item : items) take(build(item, Place::Resource));
    }
    return without_items;
  });
  // A list that is beyond simdjson comes whole.
  for (const auto& item : items_at(rest, {"items"})) take(item);
  return at(rest, {"metadata"});
}

Json decode_event(std::string_view text, const IsKnown& is_known) {
  return parse(text, [&](element event) -> Json {
    const auto type = text_of(event["type"]);
    const auto meta = event["object"]["metadata"];
    const auto version = text_of(meta["resourceVersion"]);
    const Key key{std::string(text_of(meta["namespace"])), std::string(text_of(meta["name"]))};
    if (!is_known || (type != "ADDED" && type != "MODIFIED") ||
        !is_known(key, parse_integer(version).value_or(0))) {
      return build(event, Place::Top);
    }
    Json bookmark;
    bookmark["type"] = "BOOKMARK";
    bookmark["object"]["metadata"]["resourceVersion"] = version;
    return bookmark;
  });
}

}  // namespace tensor::kube
