// Kubernetes' own expected values, from a file that is not part of this project.

#include <cstdlib>
#include <filesystem>

#include <catch2/catch_test_macros.hpp>

#include "domain/hpa/behavior.hpp"
#include "domain/hpa/proposal.hpp"
#include "lib/support/files.hpp"
#include "lib/support/json.hpp"

namespace tensor::hpa {
namespace {

std::vector<Json> load_cases(std::initializer_list<const char*> lists) {
  const char* chosen = std::getenv("HPA_VECTORS");
  const std::string path = chosen != nullptr ? chosen : DEFAULT_HPA_VECTORS;
  if (!std::filesystem::exists(path)) SKIP("there is no file at " << path << "; set HPA_VECTORS");
  const auto file = Json::parse(read_text(path, 64U << 20U));
  std::vector<Json> cases;
  for (const char* list : lists) {
    const auto& items = items_at(file, {list});
    cases.insert(cases.end(), items.begin(), items.end());
  }
  REQUIRE_FALSE(cases.empty());
  return cases;
}

std::optional<api::Milli> milli(const Json& value) {
  return value.is_null() ? std::nullopt : std::optional(value.get<api::Milli>());
}

TEST_CASE("behavior") {
  const Time now(Seconds(1'000'000));
  for (const auto& row : load_cases({"behaviorCases", "derivedBehaviorCases"})) {
    INFO(text_at(row, {"id"}));
    History history;
    const auto time_of = [&](const Json& past) {
      return now - Duration(api::to_milli(past.at("secondsAgo").get<double>()));
    };
    for (const auto& past : row.at("pastRecommendations")) {
      history.recommendations.push_back({time_of(past), past.at("replicas").get<int>()});
    }
    for (const auto& past : row.at("pastScaleEvents")) {
      history.events.push_back({time_of(past), 0, past.at("change").get<int>()});
    }
    const auto allowed = apply_behavior(api::parse_autoscaling(row), row.at("currentReplicas"),
                                        row.at("recommendation"), history, now);
    CHECK(allowed.replicas == row.at("expectedReplicas").get<int>());
    CHECK(std::string(allowed.limit) == text_at(row, {"expectedReason"}, allowed.limit));
  }
}

PodPhase phase_of(const Json& pod) {
  const auto phase = text_at(pod, {"phase"});
  if (flag_at(pod, {"deleting"}) || phase == "Failed") return PodPhase::Leaving;
  if (phase == "Pending") return PodPhase::Pending;
  return flag_at(pod, {"ready"}) ? PodPhase::Running : PodPhase::WarmingUp;
}

TEST_CASE("metrics") {
  for (const auto& row : load_cases({"metricCases", "derivedMetricCases"})) {
    INFO(text_at(row, {"id"}));
    api::Autoscaling spec;
    spec.up.tolerance = row.at("tolerance").at("scaleUp");
    spec.down.tolerance = row.at("tolerance").at("scaleDown");
    const auto source = text_at(row, {"target", "metricType"});
    const auto type = text_at(row, {"target", "type"});
    const api::Metric metric{
        source == "Resource" ? api::MetricSource::Resource : api::MetricSource::Pods,
        text_at(row, {"target", "resource"}),
        type == "Utilization" ? api::TargetType::Utilization
        : type == "Value"     ? api::TargetType::Value
                              : api::TargetType::AverageValue,
        row.at("target").at("value").get<api::Milli>()};
    std::vector<PodSample> pods;
    int ready = 0;
    for (const auto& pod : row.at("pods")) {
      pods.push_back({phase_of(pod), milli(pod.at("value")), milli(pod.at("request"))});
      ready += text_at(pod, {"phase"}) == "Running" && flag_at(pod, {"ready"}) ? 1 : 0;
    }
    const int current = row.at("currentReplicas");
    const auto total = milli(row.at("total"));
    const auto proposal = total ? propose_from_total(spec, metric, current, ready, *total)
                                : propose_per_pod(spec, metric, current, pods);
    CHECK(proposal.replicas.value_or(-1) == int_at(row, {"expectedReplicas"}).value_or(-1));
  }
}

}  // namespace
}  // namespace tensor::hpa
