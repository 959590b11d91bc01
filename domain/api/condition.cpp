#include "domain/api/condition.hpp"

#include <algorithm>

#include "lib/support/json.hpp"

namespace tensor::api {

const Condition* find(const Conditions& conditions, std::string_view type) {
  const auto found = std::ranges::find(conditions, type, &Condition::type);
  return found == conditions.end() ? nullptr : &*found;
}

bool holds(const Conditions& conditions, std::string_view type) {
  const auto* condition = find(conditions, type);
  return condition != nullptr && condition->holds;
}

Conditions stamped(Conditions conditions, const Conditions& before, std::int64_t generation,
                   Time now) {
  for (auto& condition : conditions) {
    const auto* old = find(before, condition.type);
    const bool unchanged = old != nullptr && old->holds == condition.holds;
    condition.since = unchanged ? old->since : std::chrono::floor<Seconds>(now);
    condition.generation = generation;
  }
  return conditions;
}

bool same_reasons(const Conditions& a, const Conditions& b) {
  return std::ranges::equal(a, b, [](const Condition& x, const Condition& y) {
    return std::tie(x.type, x.holds, x.reason, x.generation) ==
           std::tie(y.type, y.holds, y.reason, y.generation);
  });
}

std::string summarize(const Conditions& conditions) {
  for (const char* ending : {condition::succeeded, condition::failed}) {
    if (holds(conditions, ending)) return ending;
  }
  for (const char* type : {condition::degraded, condition::progressing}) {
    if (holds(conditions, type)) return find(conditions, type)->reason;
  }
  const auto* ready = find(conditions, condition::ready);
  return ready == nullptr || ready->holds ? "Ready" : ready->reason;
}

Conditions parse_conditions(const Json& status, std::initializer_list<std::string_view> types) {
  Conditions conditions;
  for (const auto type : types) {
    for (const auto& json : items_at(status, {"conditions"})) {
      if (text_at(json, {"type"}) != type) continue;
      conditions.push_back({std::string(type), text_at(json, {"status"}) == "True",
                            text_at(json, {"reason"}), text_at(json, {"message"}),
                            int_at(json, {"observedGeneration"}).value_or(0),
                            time_at(json, {"lastTransitionTime"}).value_or(Time())});
    }
  }
  return conditions;
}

Json conditions_json(const Conditions& conditions) {
  Json list = Json::array();
  for (const auto& condition : conditions) {
    list.push_back({{"type", condition.type},
                    {"status", condition.holds ? "True" : "False"},
                    {"reason", condition.reason},
                    {"message", condition.message},
                    {"observedGeneration", condition.generation},
                    {"lastTransitionTime", format_time(condition.since)}});
  }
  return list;
}

}  // namespace tensor::api
