#include "domain/resources/limit_range.hpp"

#include <algorithm>
#include <limits>

#include "lib/support/json.hpp"

namespace tensor {

LimitRange parse_limit_range(const Json& object) {
  LimitRange range{kube::parse_meta(object)};
  for (const auto& item : items_at(object, {"spec", "limits"})) {
    const auto type = text_at(item, {"type"});
    if (type != "Container" && type != "Pod") continue;
    for (const char* resource : {"cpu", "memory"}) {
      const auto read = [&](const char* field) {
        return api::read_quantity(at(item, {field, resource}));
      };
      range.bounds.insert({resource, {read("min"), read("max"), read("maxLimitRequestRatio")}});
    }
  }
  return range;
}

Amounts fit(Amounts wanted, const std::string& resource, const LimitRanges& ranges) {
  constexpr auto unbounded = std::numeric_limits<api::Milli>::max();
  api::Milli least = 0;
  api::Milli most = unbounded;
  api::Milli ratio = unbounded;
  for (const auto& range : ranges) {
    for (const auto& [name, bounds] : range->bounds) {
      if (name != resource) continue;
      least = std::max(least, bounds.min.value_or(0));
      most = std::min(most, bounds.max.value_or(unbounded));
      ratio = std::min(ratio, bounds.max_ratio.value_or(unbounded));
    }
  }
  const auto limit = std::min(std::max(wanted.limit, least), most);
  // The request rises to meet a ratio, because a lower limit could have the gateway killed.
  const auto by_ratio =
      static_cast<api::Milli>(__int128{limit} * 1000 / std::max<api::Milli>(ratio, 1000)) + 1;
  return {std::min(std::max({wanted.request, least, by_ratio}), limit), limit};
}

}  // namespace tensor
