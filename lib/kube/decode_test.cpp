#include "lib/kube/decode.hpp"

#include <random>

#include <catch2/catch_test_macros.hpp>

#include "lib/support/json.hpp"

namespace tensor::kube {
namespace {

Json random_value(std::mt19937& random, int depth) {
  static const auto scalars = parse_json(
      R"([null, true, false, 0, -1, 18446744073709551615, -9223372036854775808, 0.1, 1e300, 2.0,
          "", "a\"\\\n\u0000", "é😀"])");
  const auto kind = depth == 0 ? 0 : random() % 3;
  if (kind == 0) return scalars[random() % scalars.size()];
  auto value = kind == 1 ? Json::array() : Json::object();
  for (auto size = random() % 4; size > 0; --size) {
    auto member = random_value(random, depth - 1);
    if (kind == 1) {
      value.push_back(member);
    } else {
      value[dump(random_value(random, 0))] = member;
    }
  }
  return value;
}

TEST_CASE("any value is read back to the same text, since revisions are hashes of it") {
  for (unsigned seed = 0; seed < 500; ++seed) {
    std::mt19937 random(seed);
    const auto text = dump(random_value(random, 4));
    REQUIRE(dump(decode(text)) == text);
  }
}

TEST_CASE("what is beyond simdjson is still read, and what is not JSON is null") {
  for (const auto& text : {std::string(1500, '[') + std::string(1500, ']'),
                           std::string("[123456789012345678901234567890]")}) {
    CHECK(decode(text).is_array());
    CHECK(dump(decode(text)) == dump(parse_json(text)));
  }
  for (const char* text : {"", "{", R"({"a": 1} x)", "<html>"}) CHECK(decode(text).is_null());
}

TEST_CASE("managedFields go from an object's metadata, and stay in a template's") {
  const std::string spec = R"("spec":{"metadata":{"managedFields":1}}})";
  const auto sent = R"({"metadata":{"managedFields":[{}],"name":"a"},)" + spec;
  const auto kept = R"({"metadata":{"name":"a"},)" + spec;
  CHECK(dump(decode(sent)) == kept);
  CHECK(dump(decode(R"({"items":[)" + sent + "]}")) == R"({"items":[)" + kept + "]}");
  CHECK(dump(decode_event(R"({"object":)" + sent + "}", {})) == R"({"object":)" + kept + "}");
}

TEST_CASE("a list gives each item once and in order, even if one is beyond simdjson") {
  const auto read = [](const std::string& text) {
    std::string items;
    const auto meta = decode_list(text, [&](const Json& item) { items += dump(item); });
    return items + dump(meta);
  };
  const std::string meta = R"("metadata":{"continue":"x"})";
  CHECK(read(R"({"items":[{"metadata":{"managedFields":[],"name":"a"}},{}],)" + meta + "}") ==
        R"({"metadata":{"name":"a"}}{}{"continue":"x"})");
  const auto deep = std::string(1500, '[') + std::string(1500, ']');
  CHECK(read("{" + meta + R"(,"items":[1,)" + deep + "]}") == "1" + deep + R"({"continue":"x"})");
  CHECK(read("{" + meta + R"(,"items":null})") == R"({"continue":"x"})");
  for (const char* text : {"", "[1]", R"({"items":[{}])"}) CHECK(read(text) == "null");
}

TEST_CASE("an event about a known version becomes a bookmark, unless it is a deletion") {
  const auto read = [](const char* type, const char* version) {
    Json event{{"type", type}};
    event["object"]["metadata"] = {
        {"namespace", "ml"}, {"name", "a"}, {"resourceVersion", version}};
    const auto decoded = decode_event(dump(event), [](const Key& key, std::uint64_t version) {
      return key == Key{"ml", "a"} && version == 7;
    });
    CHECK(text_at(decoded, {"object", "metadata", "resourceVersion"}) == version);
    return text_at(decoded, {"type"});
  };
  CHECK(read("ADDED", "7") == "BOOKMARK");
  CHECK(read("MODIFIED", "7") == "BOOKMARK");
  CHECK(read("MODIFIED", "8") == "MODIFIED");
  CHECK(read("DELETED", "7") == "DELETED");
  CHECK(decode_event("[1]", [](const Key&, std::uint64_t) { return true; }).is_array());
}

}  // namespace
}  // namespace tensor::kube
