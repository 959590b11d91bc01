#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "domain/api/reasons.hpp"
#include "lib/support/clock.hpp"
#include "lib/support/json_fwd.hpp"

namespace tensor::api {

struct Condition {
  std::string type;
  bool holds = false;
  std::string reason;
  std::string message;
  std::int64_t generation = 0;
  Time since;
  bool operator==(const Condition&) const = default;
};

using Conditions = std::vector<Condition>;

[[nodiscard]] const Condition* find(const Conditions& conditions, std::string_view type);
[[nodiscard]] bool holds(const Conditions& conditions, std::string_view type);

// Sets each one's generation, and its time of transition given what stood `before`.
[[nodiscard]] Conditions stamped(Conditions conditions, const Conditions& before,
                                 std::int64_t generation, Time now);
// True if they differ in messages at most.
[[nodiscard]] bool same_reasons(const Conditions& a, const Conditions& b);
// The one word for `kubectl get`.
[[nodiscard]] std::string summarize(const Conditions& conditions);

// Those of `types` that a status has, in that order.
[[nodiscard]] Conditions parse_conditions(const Json& status,
                                          std::initializer_list<std::string_view> types);
[[nodiscard]] Json conditions_json(const Conditions& conditions);

}  // namespace tensor::api
