// Defines a status condition, like metav1.Condition without Unknown, and the pure functions with
// which the controllers and the CLI find, date and encode conditions.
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

// Sets each observedGeneration, and each lastTransitionTime from what stood `before`.
[[nodiscard]] Conditions stamped(Conditions conditions, const Conditions& before,
                                 std::int64_t generation, Time now);
// Returns whether the two differ in messages at most.
[[nodiscard]] bool same_reasons(const Conditions& a, const Conditions& b);
// Returns the one word that `kubectl get` shows.
[[nodiscard]] std::string summarize(const Conditions& conditions);

// Returns those of `types` that a status has, in that order.
[[nodiscard]] Conditions parse_conditions(const Json& status,
                                          std::initializer_list<std::string_view> types);
[[nodiscard]] Json conditions_json(const Conditions& conditions);

}  // namespace tensor::api
