#include "controllers/common/pods_first.hpp"

#include <catch2/catch_test_macros.hpp>

#include "domain/view/fixtures_test.hpp"

namespace tensor::controllers {
namespace {

api::Cluster named(const std::string& name) { return {.meta = {.key = {"ns", name}}}; }

Pod pod_of(const std::string& cluster) {
  Pod pod{.meta = {.key = {"ns", cluster + "-worker-0"}}};
  pod.cluster = cluster;
  return pod;
}

TEST_CASE("a cluster that is applied alone never waits") {
  PodsFirst order;
  order.observe(named("earlier"), noon - PodsFirst::pause);
  order.observe(named("a"), noon);
  order.observe(pod_of("a"), noon);
  CHECK_FALSE(order.deferred_until(named("a"), {}, noon, noon));
}

TEST_CASE("a new cluster waits until the others have paused, or until the bound") {
  PodsFirst order;
  order.observe(named("b"), noon);
  order.observe(named("a"), noon + Duration(100));
  CHECK(order.deferred_until(named("a"), {}, noon, noon) == noon + PodsFirst::pause);
  CHECK_FALSE(order.deferred_until(named("a"), {}, noon, noon + PodsFirst::pause));

  const auto last_moment = noon + PodsFirst::bound - Duration(1);
  order.observe(pod_of("b"), last_moment);
  CHECK(order.deferred_until(named("a"), {}, noon, last_moment) == noon + PodsFirst::bound);
  CHECK_FALSE(order.deferred_until(named("a"), {}, noon, noon + PodsFirst::bound));
}

TEST_CASE("a cluster that has a status, or a pod to report, neither waits nor holds others up") {
  auto reported = named("reported");
  reported.status.conditions = {{"Ready", false, "Starting"}};
  PodsFirst busy;
  PodsFirst idle;
  busy.observe(named("b"), noon);
  idle.observe(reported, noon);
  CHECK_FALSE(busy.deferred_until(reported, {}, noon, noon));
  CHECK(busy.deferred_until(named("a"), {std::make_shared<Pod>(Pod{.node = "node"})}, noon, noon));
  for (const auto& pod : std::vector<Pod>{{.meta = {.deletion = noon}},
                                          {.running = true},
                                          {.ready = true},
                                          {.exit = Exit{}},
                                          {.problem = "no node fits"},
                                          {.queued = true}}) {
    CHECK_FALSE(busy.deferred_until(named("a"), {std::make_shared<Pod>(pod)}, noon, noon));
    idle.observe(pod, noon);
  }
  CHECK_FALSE(idle.deferred_until(named("a"), {}, noon, noon));
}

}  // namespace
}  // namespace tensor::controllers
