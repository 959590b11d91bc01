#include <algorithm>
#include <cmath>
#include <random>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "domain/hpa/autoscaler.hpp"

namespace tensor::hpa {
namespace {

using api::PolicyType;
using enum PodPhase;

const Time start(Seconds(1'000'000));

TEST_CASE("a CPU target of 50% proposes a size") {
  struct Row {
    std::string name;
    std::vector<PodSample> pods;
    int want;
  };
  const auto row = GENERATE(values<Row>({
      {"twice the target", {{Running, 100, 100}, {Running, 100, 100}}, 4},
      {"within tolerance", {{Running, 55, 100}, {Running, 55, 100}}, 2},
      {"idle", {{Running, 1, 100}, {Running, 1, 100}}, 1},
      {"a pending pod absorbs growth", {{Running, 100, 100}, {Pending, {}, 100}}, 2},
      {"start-up is not load", {{Running, 50, 100}, {WarmingUp, 900, 100}}, 2},
      {"a silent pod may be busy", {{Running, 1, 100}, {Running, {}, 100}}, 2},
      {"a leaving pod does not count", {{Running, 20, 100}, {Leaving, 900, 100}}, 1},
      {"no request", {{Running, 20, 100}, {Running, 20, {}}}, -1},
      {"no reading", {{Running, {}, 100}, {Pending, {}, 100}}, -1},
  }));
  CAPTURE(row.name);
  CHECK(propose_per_pod({}, {.target = 50}, 2, row.pods).replicas.value_or(-1) == row.want);
}

TEST_CASE("a failed metric lets the pool grow, but not shrink") {
  api::Autoscaling spec{.max_replicas = 9, .metrics = {{}, {}}};
  spec.down.window = Seconds(0);
  History history;
  const Proposal failed{.failure = "timed out"};
  CHECK(decide(spec, 3, {{5}, failed}, history, start).replicas == 5);
  const auto held = decide(spec, 3, {{1}, failed}, history, start);
  CHECK(held.explanation == "stays at 3 (cpu: timed out)");
  CHECK(api::find(held.conditions, "ScalingActive")->reason == "FailedGetResourceMetric");
  CHECK(decide(spec, 3, {{1}, {2}}, history, start).replicas == 2);
}

TEST_CASE("a decision says what holds it, and until when") {
  api::Autoscaling spec{.max_replicas = 20};
  spec.up.policies = {{PolicyType::Pods, 2, Seconds(10)}};
  History history{.events = {{start - Seconds(6), 4, 6}}};
  const auto limited = decide(spec, 6, {{9}}, history, start);
  CHECK(limited.explanation == "wants 9, held at 6 by the policy of 2 pods per 10 s");
  CHECK(limited.held_until == start + Seconds(4));

  const auto stabilized = decide(spec, 6, {{2}}, history, start + Seconds(1));
  CHECK(stabilized.explanation == "wants 2, held at 6 by the stabilization window of 300 s");
  CHECK(stabilized.held_until == start + Seconds(300));
}

TEST_CASE("a size outside the bounds jumps to them, and zero pauses unless it is allowed") {
  api::Autoscaling spec{.min_replicas = 3, .max_replicas = 5};
  spec.down.select = api::SelectPolicy::Disabled;
  History history;
  CHECK(decide(spec, 9, {{.failure = "none"}}, history, start).replicas == 5);
  CHECK(decide(spec, 1, {{1}}, history, start).replicas == 3);
  CHECK(decide(spec, 0, {{4}}, history, start).replicas == 0);
  spec.min_replicas = 0;
  CHECK(decide(spec, 0, {{2}}, history, start).replicas == 2);
}

api::ScalingRules random_rules(std::mt19937& random) {
  api::ScalingRules rules{.window = Seconds(random() % 3 * 5),
                          .select = static_cast<api::SelectPolicy>(random() % 7 / 3)};
  for (auto count = 1 + random() % 3; count > 0; --count) {
    const bool pods = random() % 2 == 0;
    rules.policies.push_back({pods ? PolicyType::Pods : PolicyType::Percent,
                              static_cast<int>(1 + random() % (pods ? 5 : 120)),
                              Seconds(1 + random() % 20)});
  }
  return rules;
}

// Judged from the sizes that the pool really had, second by second, not from its events.
bool policies_allow(const api::ScalingRules& rules, const std::vector<int>& sizes, int next) {
  const auto allows = [&](const api::Policy& policy) {
    const int then = sizes[std::max<std::int64_t>(0, std::ssize(sizes) - policy.period.count())];
    const double step =
        policy.type == PolicyType::Pods ? policy.value : then * policy.value / 100.0 + 1;
    return (next > sizes.back() ? next - then : then - next) <= step;
  };
  if (rules.select == api::SelectPolicy::Disabled) return false;
  return rules.select == api::SelectPolicy::Max ? std::ranges::any_of(rules.policies, allows)
                                                : std::ranges::all_of(rules.policies, allows);
}

TEST_CASE("under any load, the size keeps to its bounds, windows and policies") {
  int changes = 0;
  for (unsigned seed = 0; seed < 400; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    api::Autoscaling spec{.min_replicas = static_cast<int>(1 + random() % 4)};
    spec.max_replicas = spec.min_replicas + static_cast<int>(random() % 40);
    spec.up = random_rules(random);
    spec.down = random_rules(random);
    History history;
    std::vector<int> sizes{spec.min_replicas};
    std::vector<int> wishes;
    for (int second = 0; second < 150; ++second) {
      wishes.push_back(second == 0 || random() % 8 == 0 ? static_cast<int>(random() % 50)
                                                        : wishes.back());
      const auto now = start + Seconds(second);
      const int current = sizes.back();
      const int next = decide(spec, current, {{wishes.back()}}, history, now).replicas;
      if (next != current) {
        const auto& rules = next > current ? spec.up : spec.down;
        REQUIRE(next == std::clamp(next, spec.min_replicas, spec.max_replicas));
        REQUIRE(policies_allow(rules, sizes, next));
        const auto window = std::clamp<std::int64_t>(rules.window.count(), 1, second + 1);
        REQUIRE(std::all_of(wishes.end() - window, wishes.end(), [&](int wish) {
          return next > current ? wish >= next : wish <= next;
        }));
        history.events.push_back({now, current, next});
        ++changes;
      }
      sizes.push_back(next);
    }
  }
  CHECK(changes > 2000);
}

}  // namespace
}  // namespace tensor::hpa
