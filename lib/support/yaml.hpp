#pragma once

#include <map>
#include <string>
#include <vector>

#include "lib/support/json.hpp"

namespace tensor {

inline constexpr std::size_t max_yaml_depth = 100;
// Counted with every alias spelt out.
inline constexpr std::size_t max_yaml_values = 200'000;
inline constexpr std::size_t max_yaml_text_bytes = 16U << 20U;

struct YamlDocument {
  Json value;
  // The line of each key and list item, by JSON pointer. What an alias brings in has none.
  std::map<std::string, int> lines;
  // The keys that a mapping has twice. As in kubectl, the later one wins.
  std::vector<std::string> repeated;
};

// A key as one step of a JSON pointer.
[[nodiscard]] std::string pointer_token(const std::string& key);

// Reads every non-empty document as kubectl does: YAML 1.1 scalars, anchors and merge keys.
// Throws InputError with `source`, the line and the cause.
[[nodiscard]] std::vector<YamlDocument> parse_yaml(const std::string& text,
                                                   const std::string& source);

}  // namespace tensor
