#include <catch2/catch_test_macros.hpp>

#include "controllers/cluster/membership_pacer.hpp"
#include "controllers/cluster/report.hpp"
#include "controllers/common/pods_first.hpp"
#include "controllers/common/rate_limiter.hpp"
#include "domain/view/fixtures_test.hpp"

namespace tensor::controllers {
namespace {

using topology::TaskState;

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

TEST_CASE("pods that are still being made wait for the rest, unless one of them changes") {
  const auto made = [](int pods) {
    auto membership = members(1000, 0);
    for (int index = 0; index < pods; ++index) membership.jobs["worker"].tasks.push_back({index});
    return membership;
  };
  const auto wait = [&](const topology::Membership& next) {
    return MembershipPacer().due(made(100), next, noon) - noon;
  };
  CHECK(wait(made(500)) == Duration(4500));
  CHECK(wait(made(1000)) == Duration(350));
  auto addressed = made(500);
  addressed.jobs["worker"].tasks[0].ip = "ip";
  CHECK(wait(addressed) == Duration(225));
  auto unschedulable = made(500);
  unschedulable.jobs["worker"].notes.push_back({"Waiting", "no node fits", {0}});
  CHECK(wait(unschedulable) == Duration(225));
}

TEST_CASE("only a task's pod that nothing has happened to yet leaves its cluster alone") {
  CHECK(reconcile_delay({}) > Duration());
  for (const auto& changed : std::vector<Pod>{{.meta = {.deletion = noon}},
                                              {.is_gateway = true},
                                              {.node = "node"},
                                              {.ip = "ip"},
                                              {.exit = Exit{}},
                                              {.problem = "no node fits"},
                                              {.queued = true},
                                              {.gang = "gang"},
                                              {.drain_deadline = noon}}) {
    CHECK(reconcile_delay(changed) == Duration());
  }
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
  CHECK(status_delay(status("Reconciling"), {}, true) == PodsFirst::bound);
  CHECK(status_delay(starting, status("Reconciling"), true) == PodsFirst::bound);
  CHECK(status_delay(status("RollingUpdate"), status("RollingUpdate"), true) == status_interval);

  CHECK(status_delay(starting, status("Complete", true), true) == Duration());
  for (const auto& changed :
       {status("Starting", true), status("Starting", false, true), status("RollingUpdate")}) {
    CHECK(status_delay(changed, starting, true) == Duration());
  }
  auto edited = starting;
  edited.observed_generation = edited.conditions[0].generation = 2;
  CHECK(status_delay(edited, starting, true) == Duration());
}

TEST_CASE("a site keeps the sites that it knew until etcd and its gateway have been read") {
  api::Cluster cluster{.spec = {.federation = api::Federation{"shared"}}};
  cluster.status.sites = {{"east", "east:1", true}, {"west", "west:1", true, 3}};
  const topology::Federation known{"shared", "east", false, {{"west", "uid-west", "west:1"}}};
  const topology::Membership published{.federation = known};
  Findings found{.federation = "shared"};
  auto status = federation_status(cluster, "east", found, published);
  CHECK(status.joined == known);
  CHECK(status.sites == cluster.status.sites);
  CHECK(status.problem->reason == reason::reconciling);

  found.others = std::vector<topology::Site>{{"north", "uid-north", "north:1"}};
  found.links = std::vector<api::SiteStatus>{{"east", "", true}};
  found.address = "east:2";
  status = federation_status(cluster, "east", found, published);
  CHECK(status.joined->others == found.others);
  CHECK(status.sites == std::vector<api::SiteStatus>{{"east", "east:2", true},
                                                     {"north", "north:1", false, 0, "connecting"}});
  CHECK(federation_status(cluster, "east", {.federation = "other"}, published)
            .joined->others.empty());
  CHECK_FALSE(federation_status(cluster, "", found, published).joined);
}

TEST_CASE("a large pool's reconciles are spaced out, but only in a storm of changes") {
  RateLimiter limiter;
  Monotonic::time_point now;
  int reconciles = 0;
  for (int change = 0; change < 3000; ++change, now += Duration(1)) {
    if (limiter.delay(now)) continue;
    limiter.charge(3000, now);
    ++reconciles;
  }
  CHECK(reconciles < 20);
  CHECK_FALSE(limiter.delay(now + Seconds(1)));
}

}  // namespace
}  // namespace tensor::controllers
