#include <catch2/catch_test_macros.hpp>

#include "controllers/cluster/membership.hpp"
#include "controllers/cluster/report.hpp"
#include "controllers/common/pace.hpp"
#include "domain/view/fixtures_test.hpp"
#include "domain/view/group.hpp"
#include "domain/view/run.hpp"

namespace tensor::controllers {
namespace {

using topology::JobSizes;
using topology::TaskState;

TEST_CASE("what /scale asks past the limit is cut, and never from tasks that run") {
  auto view = view_of({.jobs = {{.name = "a"}, {.name = "b"}, {.name = "ps", .replicas = 10}}});
  edit_pool(view, "a").spec.replicas = 2'000'000'000;
  CHECK(view.sizes() == JobSizes{{"a", 3989}, {"b", 1}, {"ps", 10}});
  auto& running = edit_pool(view, "b");
  running.spec.replicas = running.status.desired = 500;
  CHECK(view.sizes() == JobSizes{{"a", 3490}, {"b", 500}, {"ps", 10}});
}

TEST_CASE("a chief and its workers are one group, unless there are parameter servers") {
  api::ClusterSpec spec{
      .jobs = {custom_job("chief", 1), custom_job("worker", 2), custom_job("evaluator", 1)}};
  CHECK(group_of(view_of(spec), spec.jobs[0]).size == 3);
  CHECK(group_of(view_of(spec), spec.jobs[2]).size == 1);
  spec.jobs.push_back({.name = "ps"});
  CHECK(group_of(view_of(spec), spec.jobs[0]).size == 1);
  spec.jobs[1].elastic = true;
  CHECK(listed_jobs(view_of(spec), spec.jobs[1]) == JobSizes{{"chief", 1}, {"ps", 1}});
}

TEST_CASE("a run is decided by its chief, else worker 0, else every Custom task") {
  const auto deciding = [](std::vector<api::Job> jobs, bool all_workers = false) {
    return deciding_tasks(
        view_of({.jobs = std::move(jobs), .run = {{.all_workers = all_workers}}}));
  };
  const auto workers = custom_job("worker", 3);
  CHECK(deciding({workers, custom_job("chief", 1)}) == JobSizes{{"chief", 1}});
  CHECK(deciding({workers, custom_job("chief", 0)}) == JobSizes{{"worker", 1}});
  CHECK(deciding({workers, custom_job("chief", 1)}, true) == JobSizes{{"worker", 3}});
  CHECK(deciding({{.name = "worker"}, custom_job("mine", 2)}) == JobSizes{{"mine", 2}});
}

TEST_CASE("a run's ending outlasts its pools") {
  auto view = view_of({.jobs = {custom_job("worker", 1)}, .run = api::RunPolicy{}});
  edit_pool(view, "worker").status.run.succeeded = {0};
  auto cluster = std::make_shared<api::Cluster>(*view.cluster);
  cluster->status = report(view, {}, noon);
  const auto later = report({cluster}, {}, noon + Seconds(60));
  CHECK(api::holds(later.conditions, "Succeeded"));
  CHECK(later.completion_time == noon);
}

topology::Membership members(int wanted, int ready) {
  topology::Membership membership;
  auto& job = membership.jobs["worker"];
  job.replicas = wanted;
  for (int index = 0; index < ready; ++index) job.tasks.push_back({index, "ip", TaskState::Ready});
  return membership;
}

TEST_CASE("growth writes bytes in line with the size, not with its square") {
  MembershipPacer pacer;
  auto published = members(1000, 0);
  int rows_written = 0;
  for (int ready = 1; ready <= 1000; ++ready) {
    const auto now = noon + Duration(10 * ready);
    auto next = members(1000, ready);
    if (pacer.due(published, next, now) > now) continue;
    pacer.published(published = std::move(next));
    rows_written += ready;
  }
  CHECK(published == members(1000, 1000));
  CHECK(rows_written < 7000);
}

TEST_CASE("removals and replacements are written at once, and a trickle once it settles") {
  MembershipPacer pacer;
  pacer.published(members(1000, 500));
  CHECK(pacer.due(members(1000, 500), members(1000, 499), noon) == noon);
  CHECK(pacer.due(members(1000, 499), members(1000, 500), noon) == noon);
  const auto due = pacer.due(members(1000, 500), members(1000, 501), noon);
  CHECK((noon < due && due < noon + Seconds(1)));
}

TEST_CASE("a busy operator puts off only saying that a cluster is still starting") {
  const auto status = [](const char* progress, bool ready = false, bool degraded = false) {
    return api::ClusterStatus{.observed_generation = 1,
                              .conditions = {{"Ready", ready, "Some"},
                                             {"Progressing", true, progress},
                                             {"Degraded", degraded, "Some"}}};
  };
  const auto starting = status("Starting");
  CHECK(status_delay(status("Reconciling"), {}, false) == status_interval);
  CHECK(status_delay(status("Reconciling"), {}, true) == Seconds(10));
  CHECK(status_delay(starting, status("Reconciling"), true) == Seconds(10));
  CHECK(status_delay(status("RollingUpdate"), status("RollingUpdate"), true) == status_interval);

  CHECK(status_delay(starting, status("Complete", true), true) == Duration());
  for (const auto& news :
       {status("Starting", true), status("Starting", false, true), status("RollingUpdate")}) {
    CHECK(status_delay(news, starting, true) == Duration());
  }
  auto pinned = starting;
  pinned.gateway.image = "image";
  CHECK(status_delay(pinned, starting, true) == Duration());
  auto edited = starting;
  edited.observed_generation = edited.conditions[0].generation = 2;
  CHECK(status_delay(edited, starting, true) == Duration());
}

TEST_CASE("a large pool's turns are spaced out, but only in a storm of changes") {
  Pace pace;
  Monotonic::time_point now;
  int turns = 0;
  for (int change = 0; change < 3000; ++change, now += Duration(1)) {
    if (pace.delay(now)) continue;
    pace.charge(3000, now);
    ++turns;
  }
  CHECK(turns < 20);
  CHECK_FALSE(pace.delay(now + Seconds(1)));
}

TEST_CASE("a task that is on its way out is Draining, in order of index") {
  auto view = view_of({.jobs = {{.name = "worker", .replicas = 3}}});
  view.jobs["worker"].pods =
      share({with(ready_pod(10), [](Pod& pod) { pod.drain_deadline = noon; }),
             with(ready_pod(2), [](Pod& pod) { pod.ready = false; }), ready_pod(1)});
  std::vector<TaskState> states;
  const auto membership = current_membership(view, {});
  for (const auto& task : membership.jobs.at("worker").tasks) states.push_back(task.state);
  CHECK(states == std::vector{TaskState::Ready, TaskState::Starting, TaskState::Draining});
}

}  // namespace
}  // namespace tensor::controllers
