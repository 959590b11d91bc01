#include "domain/view/gang.hpp"

#include <catch2/catch_test_macros.hpp>

#include "domain/resources/scheduling.hpp"
#include "domain/view/fixtures_test.hpp"
#include "lib/support/json.hpp"

namespace tensor {
namespace {

ClusterView queued(int fixed, const std::string& queue = "team") {
  return view_of(
      {.jobs = {{.name = "ps"}, custom_job("fixed", fixed), {.name = "worker", .replicas = 9}},
       .queue = queue});
}

Pod in(const std::string& gang) {
  return with(ready_pod(0), [&](Pod& pod) { pod.gang = gang; });
}

TEST_CASE("a Kueue group has the gang's size, and keeps it while tasks succeed") {
  auto view = queued(3);
  const auto first = kueue_group(view);
  CHECK(first.ends_with("-4"));
  edit_pool(view, "fixed").status.run.succeeded = {1};
  view.jobs.at("ps").pods = share({in(first)});
  CHECK(kueue_group(view) == first);
  view.jobs.at("ps").pods.clear();  // After a suspension, say, those that are left form one anew.
  CHECK(kueue_group(view).ends_with("-3"));
}

TEST_CASE("another size or queue means another group, but an unqueued pod is left alone") {
  const auto pod = in(kueue_group(queued(3)));
  CHECK_FALSE(is_of_old_gang(queued(3), pod));
  CHECK(is_of_old_gang(queued(4), pod));
  CHECK(is_of_old_gang(queued(3, "other"), pod));
  CHECK_FALSE(is_of_old_gang(queued(3, ""), pod));
  auto view = queued(3);
  view.jobs.at("ps").pods = share({in("")});
  CHECK_FALSE(is_of_old_gang(view, in("")));
  CHECK(kueue_group(view).empty());
}

TEST_CASE("a PodGroup's minimum is the gang, or what was asked for if the cluster has that many") {
  const auto spec = [](const api::Scheduling& scheduling) {
    return dump(pod_group(queued(3), scheduling)["spec"]);
  };
  CHECK(spec({}) == R"({"minMember":4,"minTaskMember":{"fixed":3,"ps":1}})");
  CHECK(spec({api::PodGroupKind::SchedulerPlugins}) == R"({"minMember":4})");
  CHECK(spec({.min_available = 6}) == R"({"minMember":6})");
  CHECK(spec({.min_available = 60}) == R"({"minMember":13})");
}

TEST_CASE("a pod behind a gate says where it waits, and is not unschedulable") {
  auto object = parse_json(R"({"metadata": {"name": "demo-ps-0"},
      "spec": {"schedulingGates": [{"name": "a/b"}]}, "status": {"phase": "Pending"}})");
  CHECK(parse_pod(object).problem == "waiting behind the scheduling gate a/b");
  object["metadata"]["labels"][api::queue_label] = "team";
  CHECK(parse_pod(object).problem == "waiting in the queue team");
  CHECK((parse_pod(object).queued && !parse_pod(object).unschedulable));
}

TEST_CASE("a pod of Volcano's gang names the cause, even if it would fit alone") {
  auto object = parse_json(R"({"metadata": {"name": "demo-ps-0"}, "status": {"conditions": [
      {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "full"}]}})");
  object["metadata"]["annotations"][volcano_group_annotation] = "demo";
  CHECK(parse_pod(object).problem == "waiting for room for its pod group: Unschedulable: full");
  object["status"]["conditions"][0]["reason"] = "Schedulable";
  CHECK(parse_pod(object).problem ==
        "waiting for room for its pod group: others in its gang are Unschedulable");
}

}  // namespace
}  // namespace tensor
