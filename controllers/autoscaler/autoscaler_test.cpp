#include <algorithm>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include "controllers/autoscaler/read_schedule.hpp"
#include "controllers/autoscaler/step.hpp"
#include "domain/topology/series.hpp"
#include "domain/view/fixtures_test.hpp"

namespace tensor::controllers {
namespace {

using api::MetricSource;
using api::TargetType;

void add_cpu(Readings& readings, int index, double cores, double idle_seconds = 0) {
  for (const int ago : {2, 1, 0}) {
    readings.tasks[ready_pod(index).meta.uid].add(
        {noon - Seconds(ago),
         {{"process_cpu_seconds_total", 100 - cores * ago},
          {topology::idle_series, idle_seconds}}});
  }
}

api::Job job_on_cpu() {
  const api::Metric half_a_core{MetricSource::Resource, "cpu", TargetType::AverageValue, 500};
  return {.name = "worker", .autoscaling = {{.max_replicas = 9, .metrics = {half_a_core}}}};
}

TEST_CASE("CPU is a rate, and a task that cannot be read holds the size") {
  const auto pods = share({ready_pod(0), ready_pod(1), ready_pod(2)});
  const auto propose_for = [&](const Readings& readings, Time now = noon) {
    return propose(job_on_cpu(), 3, pods, readings, now).at(0);
  };
  Readings readings;
  for (const int index : {0, 1}) add_cpu(readings, index, 0.001);
  CHECK(propose_for(readings).replicas == 3);
  add_cpu(readings, 2, 0.001);
  CHECK(propose_for(readings).replicas == 1);
  CHECK_FALSE(propose_for(readings, noon + Seconds(21)).replicas);
  readings.tasks[pods[2]->meta.uid].fail("timed out");
  CHECK(propose_for(readings).failure == "cannot read demo-worker-2: timed out");
  for (const int index : {0, 1}) add_cpu(readings, index, 1.5);
  CHECK(propose_for(readings).replicas == 6);
}

// Plays the Sampler's rounds on tasks whose use of CPU the test sets.
struct LargePool {
  explicit LargePool(int size) : cores(size, 0.5), used(size) {
    for (int index = 0; index < size; ++index)
      pods.push_back(std::make_shared<Pod>(ready_pod(index)));
  }

  std::size_t round() {
    now += Seconds(1);
    std::ranges::transform(used, cores, used.begin(), std::plus());
    const auto read = [&](const Pods& due) {
      for (const auto& pod : due) {
        readings.tasks[pod->meta.uid].add({now, {{topology::cpu_series, used[pod->index]}}});
      }
      return due.size();
    };
    const auto first = read(ReadSchedule::sentinels(pods));
    return first + read(schedule.others(job_on_cpu(), pods, readings, now));
  }

  [[nodiscard]] hpa::Proposal after(int rounds) {
    for (int left = rounds; left > 0; --left) round();
    return propose(job_on_cpu(), static_cast<int>(pods.size()), pods, readings, now).at(0);
  }

  std::vector<double> cores;
  std::vector<double> used;
  Pods pods;
  Readings readings;
  ReadSchedule schedule;
  Time now = noon;
};

TEST_CASE("a steady pool is read whole only if it is small, and no reading goes stale") {
  const auto [size, fewest, most] = GENERATE(
      table<int, std::size_t, std::size_t>({{128, 128, 128}, {129, 26, 45}, {1000, 90, 105}}));
  LargePool pool(size);
  CHECK(pool.after(5).replicas == size);
  for (int round = 0; round < 40; ++round) {
    const auto reads = pool.round();
    CHECK((fewest <= reads && reads <= most));
    const auto proposal = pool.after(0);
    CHECK((proposal.reading == 500 && proposal.failure.empty()));
  }
}

TEST_CASE("a large pool shows a common step in three rounds, and one in a few tasks in time") {
  LargePool pool(1000);
  REQUIRE(pool.after(GENERATE(range(20, 20 + ReadSchedule::rounds_per_turn))).reading == 500);
  SECTION("every task") {
    const double cores = GENERATE(0.0, 0.625, 2.0);
    std::ranges::fill(pool.cores, cores);
    CHECK(pool.after(3).reading == api::to_milli(cores));
  }
  SECTION("twenty tasks, none of which is a sentinel") {
    std::fill_n(pool.cores.begin() + 1, 20, 25.5);
    CHECK(pool.after(ReadSchedule::rounds_per_turn).reading > 550);
    CHECK(pool.after(2 * ReadSchedule::rounds_per_turn).reading == 1000);
  }
}

TEST_CASE("an idle process does not keep a pool from zero, but an unreachable gateway does") {
  auto job = job_on_cpu();
  job.autoscaling->min_replicas = 0;
  job.autoscaling->metrics.push_back(
      {MetricSource::External, "pending_tasks", TargetType::AverageValue, 1000});
  const auto pods = share({ready_pod(0)});
  Readings readings;
  add_cpu(readings, 0, 0.01);
  CHECK(propose(job, 1, pods, readings, noon)[0].replicas == 1);
  add_cpu(readings, 0, 0.01, /*idle_seconds=*/60);
  CHECK(propose(job, 1, pods, readings, noon)[0].replicas == 0);
  CHECK_FALSE(propose(job, 1, pods, readings, noon)[1].replicas);
  readings.gateway.add({noon, {{"pending_tasks", 3}}});
  CHECK(propose(job, 0, {}, readings, noon)[1].replicas == 3);
}

TEST_CASE("a Custom task is kept from zero by its own metric, unless that is memory") {
  auto job = job_on_cpu();
  job.runtime = api::Runtime::Custom;
  job.autoscaling->min_replicas = 0;
  const auto size_for = [&](MetricSource source, const char* name, api::Milli reading) {
    const api::Metric metric{source, name, TargetType::AverageValue, 1000};
    return hpa::apply_zero_rule(job, metric, {1, reading}, Duration::max()).replicas;
  };
  CHECK(size_for(MetricSource::Pods, "queue", 1000) == 1);
  CHECK(size_for(MetricSource::Pods, "queue", 1) == 1);
  CHECK(size_for(MetricSource::Pods, "queue", 0) == 0);
  CHECK(size_for(MetricSource::Resource, "cpu", 101) == 1);
  CHECK(size_for(MetricSource::Resource, "cpu", 100) == 0);
  CHECK(size_for(MetricSource::Resource, "memory", 1000) == 0);
}

TEST_CASE("a raised minimum wakes a sleeping pool, through lost writes, but not a paused one") {
  auto spec = *job_on_cpu().autoscaling;
  std::vector<hpa::Recommendation> history;
  api::Pool pool{.spec = {.replicas = 0}};
  const auto run = [&](int min_replicas, bool stored = true) {
    spec.min_replicas = min_replicas;
    const auto next = step(spec, pool, {{0}}, history, noon);
    if (stored) pool.autoscaler = next.status;
    if (stored) history.clear();  // The operator restarts.
    return next.replicas;
  };
  SECTION("it slept") {
    CHECK(run(0, /*stored=*/GENERATE(true, false)) == 0);
    CHECK(run(2) == 2);
    CHECK(run(2) == 2);  // The size was not written the first time.
    CHECK(api::holds(pool.autoscaler.conditions, "ScalingActive"));
    pool.spec.replicas = 2;
    CHECK(run(2) == 2);
    pool.spec.replicas = 0;
  }
  SECTION("it was paused") { CHECK(run(1, /*stored=*/GENERATE(true, false)) == 0); }
  CHECK(run(3) == 0);
}

TEST_CASE("a stored event counts only if the size was then changed") {
  auto spec = *job_on_cpu().autoscaling;
  spec.up.policies = {{api::PolicyType::Pods, 2, Seconds(60)}};
  std::vector<hpa::Recommendation> history;
  api::Pool pool;
  pool.autoscaler = step(spec, pool, {{9}}, history, noon).status;
  const auto retried = step(spec, pool, {{9}}, history, noon + Seconds(1));
  CHECK((retried.replicas == 3 && retried.status.events.size() == 1));
  pool.spec.replicas = 3;
  const auto held = step(spec, pool, {{9}}, history, noon + Seconds(2));
  CHECK((held.replicas == 3 && !held.status.events.at(0).pending));
}

}  // namespace
}  // namespace tensor::controllers
