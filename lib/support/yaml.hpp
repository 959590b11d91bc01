// Parses YAML into JSON as kubectl does, for kubeconfigs and manifests. It keeps each field's line
// for error messages, and limits what aliases can expand to.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "lib/support/json.hpp"

namespace tensor {

inline constexpr std::size_t max_yaml_depth = 100;
// The limits on values and on text apply with every alias expanded.
inline constexpr std::size_t max_yaml_values = 200'000;
inline constexpr std::size_t max_yaml_text_bytes = 16U << 20U;

struct YamlDocument {
  Json value;
  // Maps each JSON pointer to its line. A value that an alias brings in has no entry.
  std::map<std::string, int> lines;
  // Lists the pointers of keys that appear twice in a mapping. As in kubectl, the later one wins.
  std::vector<std::string> repeated;
  bool joined = false;  // True if it follows another manifest with no --- between them.
};

// Escapes a key as one step of a JSON pointer.
[[nodiscard]] std::string pointer_token(const std::string& key);

// Reads every non-empty document as kubectl does: YAML 1.1 scalars, anchors and merge keys.
// Throws InputError with `source`, the line and the cause.
[[nodiscard]] std::vector<YamlDocument> parse_yaml(const std::string& text,
                                                   const std::string& source);

}  // namespace tensor
