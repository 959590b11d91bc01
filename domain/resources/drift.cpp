#include "domain/resources/drift.hpp"

#include <algorithm>

#include "lib/support/json.hpp"

namespace tensor {
namespace {

// These fields must match exactly, because an added key changes their meaning.
bool is_exact(const std::string& key) {
  return key == "selector" || key == "podSelector" || key == "ingress" || key == "data";
}

bool covers(const Json& live, const Json& wanted) {
  if (wanted.is_array()) {
    return live.is_array() &&
           std::equal(live.begin(), live.end(), wanted.begin(), wanted.end(), covers);
  }
  if (!wanted.is_object()) return live == wanted;
  return std::ranges::all_of(members_at(wanted, {}), [&](const auto& member) {
    const auto& [key, value] = member;
    return is_exact(key) ? at(live, {key}) == value : covers(at(live, {key}), value);
  });
}

}  // namespace

bool has_drifted(const Json& live, const Json& wanted) {
  auto compared = wanted;
  // Items of a list carry no kind, and ownership has been checked.
  compared.erase("apiVersion");
  compared.erase("kind");
  compared["metadata"].erase("ownerReferences");
  return !covers(live, compared);
}

Json repaired(Json live, const Json& wanted) {
  for (const auto& [key, value] : members_at(wanted, {})) {
    if (key != "metadata") live[key] = value;
  }
  for (const char* part : {"labels", "annotations"}) {
    for (const auto& [key, value] : members_at(wanted, {"metadata", part})) {
      live["metadata"][part][key] = value;
    }
  }
  return live;
}

}  // namespace tensor
