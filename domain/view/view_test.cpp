#include <catch2/catch_test_macros.hpp>

#include "domain/view/fixtures_test.hpp"
#include "domain/view/group.hpp"
#include "domain/view/run.hpp"

namespace tensor {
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

TEST_CASE("a task can start without an elastic worker, but not without a fixed one or ps") {
  const auto chief = custom_job("chief", 1);
  const auto starts_without = [&](const api::Job& peer) {
    auto view = view_of({.jobs = {chief, peer}});
    view.jobs["chief"].pods =
        share({with(ready_pod(0), [&](Pod& pod) { pod.group = group_of(view, chief).key; })});
    CHECK_FALSE(peer_addresses(view, chief, /*needed_only=*/false));
    return peer_addresses(view, chief, /*needed_only=*/true) == "peers chief-0=10.0.0.0";
  };
  CHECK(starts_without({.name = "worker"}));
  CHECK_FALSE(starts_without({.name = "ps"}));
  CHECK_FALSE(starts_without(custom_job("worker", 1)));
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
}  // namespace tensor
