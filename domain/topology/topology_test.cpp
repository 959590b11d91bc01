#include <random>

#include <catch2/catch_test_macros.hpp>

#include "domain/topology/membership.hpp"
#include "domain/topology/server_def.hpp"
#include "domain/topology/site_endpoint.hpp"
#include "domain/topology/tf_config.hpp"

namespace tensor::topology {
namespace {

const Addressing demo{.cluster = "demo", .ns = "ml"};

TEST_CASE("an address ends at svc unless a domain is set") {
  CHECK(demo.address({"worker", 0}) == "worker-0.demo.ml.svc:2222");
  CHECK(Addressing{"demo", "ml", 7, "corp.example"}.address({"ps", 12}) ==
        "ps-12.demo.ml.svc.corp.example:7");
}

TEST_CASE("a site's endpoint reads back from both of its forms, and from nothing else") {
  for (const char* ip : {"10.244.0.7", "fd00::7", "::1", "2001:db8::"}) {
    const SiteEndpoint endpoint{"5f1c09aa", ip, 2222};
    CHECK(parse_site_endpoint(endpoint.text()) == endpoint);
    CHECK(parse_site_endpoint(endpoint.server_name()) == endpoint);
  }
  for (const char* text : {"", ":", "10.0.0.1:2222", "worker-0.demo.site:2222", "v4-1.a.site",
                           "v4-1.a.site:0", "v4-1.a.site:02", "x1.v4-1.a.site", "p1.v4-1.a.svc"}) {
    CHECK_FALSE(parse_site_endpoint(text));
  }
}

TEST_CASE("a worker's ServerDef lists only itself") {
  CHECK(server_def(demo, {"worker", 0}) ==
        R"({"cluster":{"job":[{"name":"worker","tasks":{"0":"worker-0.demo.ml.svc:2222"}}]},)"
        R"("jobName":"worker","taskIndex":0,"protocol":"grpc","port":2222})");
}

TEST_CASE("TF_CONFIG is dense for listed jobs, and sparse for the task's own otherwise") {
  CHECK(tf_config(demo, {{"empty", 0}, {"worker", 2}}, {"worker", 1}) ==
        R"({"cluster":{"worker":["worker-0.demo.ml.svc:2222","worker-1.demo.ml.svc:2222"]},)"
        R"("environment":"cloud","task":{"index":1,"type":"worker"}})");
  CHECK(tf_config(demo, {{"ps", 1}}, {"worker", 7}) ==
        R"({"cluster":{"ps":["ps-0.demo.ml.svc:2222"],"worker":{"7":"worker-7.demo.ml.svc:2222"}},)"
        R"("environment":"cloud","task":{"index":7,"type":"worker"}})");
}

TEST_CASE("cluster.json holds the ready tasks alone") {
  Membership membership{.address_pattern = demo.pattern()};
  membership.jobs["ps"].tasks = {{0, "", TaskState::Starting}};
  membership.jobs["worker"].tasks = {{1, "", TaskState::Ready}, {2, "", TaskState::Draining}};
  CHECK(cluster_spec_json(membership) == R"({"worker":{"1":"worker-1.demo.ml.svc:2222"}})");
}

TEST_CASE("any membership survives being written and read") {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    Membership membership{"uid", round, "demo", "ml", demo.pattern(), 2222};
    for (auto jobs = random() % 4; jobs > 0; --jobs) {
      auto& job = membership.jobs["job" + std::to_string(jobs)];
      job.replicas = static_cast<int>(random() % 9);
      for (int index = 0; index < job.replicas; index += 1 + static_cast<int>(random() % 2)) {
        job.tasks.push_back({index, "fd00::1", static_cast<TaskState>(random() % 3),
                             incarnation("0123456789", round)});
      }
    }
    REQUIRE(parse_membership(membership_json(membership)) == membership);
  }
}

TEST_CASE("damaged membership is not read") {
  for (const char* text : {"", "[]", "{}", R"({"generation":1,"jobs":{"a":{"tasks":[[0]]}}})"}) {
    CHECK_FALSE(parse_membership(text));
  }
}

TEST_CASE("the largest legal cluster fits a ConfigMap") {
  const Addressing longest{std::string(55, 'c'), std::string(63, 'n'), 65535, std::string(20, 'd')};
  Membership membership{std::string(36, 'u'), 1, longest.cluster, longest.ns, longest.pattern()};
  auto& job = membership.jobs[std::string(20, 'j')];
  for (int index = 0; index < max_tasks; ++index) {
    job.tasks.push_back({index, std::string(39, 'f'), TaskState::Ready, "01234567-1000"});
  }
  CHECK(membership_json(membership).size() + cluster_spec_json(membership).size() < 1U << 20U);
}

}  // namespace
}  // namespace tensor::topology
