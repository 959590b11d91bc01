#include <limits>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "domain/api/cluster.hpp"
#include "domain/api/pool.hpp"
#include "lib/support/json.hpp"

namespace tensor::api {
namespace {

TEST_CASE("quantities are read in thousandths, rounded up") {
  const auto [text, want] = GENERATE(table<std::string, Milli>({
      {"0", 0},
      {"500m", 500},
      {".5", 500},
      {"5.", 5000},
      {"+1k", 1'000'000},
      {"-2", -2000},
      {"1n", 1},
      {"1500001u", 1501},
      {"1.5Ki", 1'536'000},
      {"1e3", 1'000'000},
      {"1E-2", 10},
      {"8Ei", std::numeric_limits<Milli>::max()},
      {"1e999", std::numeric_limits<Milli>::max()},
      {"0.1000000000000000000000000", 100},
  }));
  CAPTURE(text);
  CHECK(parse_quantity(text) == want);
}

TEST_CASE("what is no quantity is not read") {
  for (const char* text : {"", ".", "m", "1K", "1 ", "1.2.3", "1ki", "1e", "ten"}) {
    CAPTURE(text);
    CHECK_FALSE(parse_quantity(text));
  }
}

TEST_CASE("maxUnavailable rounds down, to at least 1") {
  CHECK(Rollout().allowed_down(11) == 2);
  CHECK(Rollout().allowed_down(3) == 1);
  CHECK(Rollout{.max_unavailable = {0, false}}.allowed_down(9) == 1);
  CHECK(Rollout{.max_unavailable = {4, false}}.allowed_down(9) == 4);
}

TEST_CASE("maxSurge rounds up, and only with it may no task be down") {
  CHECK(Rollout{.max_surge = {25, true}}.allowed_extra(1) == 1);
  CHECK(Rollout{.max_surge = {25, true}}.allowed_extra(30) == 8);
  CHECK(Rollout{.max_surge = {9, false}}.allowed_extra(2) == 2);
  CHECK(Rollout{.on_delete = true, .max_surge = {1, false}}.allowed_extra(2) == 0);
  CHECK(Rollout().allowed_down(3, 1) == 0);
}

TEST_CASE("TLS goes by the spec, else by the status, else by whether a job is Native") {
  const std::string native = R"("jobs": [{"name": "a"}])";
  const std::string custom = R"("jobs": [{"name": "a", "runtime": "Custom"}])";
  const auto [spec, recorded, enabled] = GENERATE_COPY(table<std::string, std::string, bool>({
      {native, "", true},
      {custom, "", false},
      {native + R"(, "tls": {})", "", true},
      {native, "False", false},
      {custom, "True", true},
      {native + R"(, "tls": {"enabled": false})", "True", false},
      {native + R"(, "tls": {"enabled": true})", "False", true},
      {custom + R"(, "tls": {"secretName": "mine"})", "", true},
      {custom + R"(, "federation": {"name": "wide"})", "", true},
  }));
  auto object = parse_json(R"({"spec": {)" + spec + "}}");
  if (!recorded.empty()) {
    object["status"]["conditions"][0] = {{"type", "Encrypted"}, {"status", recorded}};
  }
  CAPTURE(spec, recorded);
  CHECK(parse_cluster(object).spec.tls.enabled == enabled);
}

TEST_CASE("a job's defaults depend on its name and runtime") {
  const auto spec = parse_cluster(parse_json(R"({"spec": {"jobs": [
      {"name": "ps"}, {"name": "fixed", "runtime": "Custom"},
      {"name": "scaled", "runtime": "Custom", "autoscaling": {"minReplicas": 2, "maxReplicas": 9,
       "behavior": {"scaleDown": {"tolerance": 0.05}}}}]}})"))
                        .spec;
  CHECK(spec.job("ps")->rollout.on_delete);
  CHECK_FALSE(spec.job("fixed")->rollout.on_delete);
  CHECK_FALSE(spec.job("fixed")->elastic);
  const auto& scaled = *spec.job("scaled");
  CHECK(scaled.elastic);
  CHECK(scaled.initial_size() == 2);
  CHECK(scaled.reserved_size() == 9);
  CHECK(scaled.autoscaling->down.tolerance == 0.05);
  CHECK(scaled.autoscaling->down.window == Seconds(300));
}

// A status that read back differently would be written again for ever.
TEST_CASE("statuses read back as they were written") {
  const Time time(Seconds(1'700'000'000));
  const Conditions ready{{"Ready", true, "Why", "because", 3, time}};
  const ClusterStatus cluster{3,    {{"ps", 2, 1}},
                              time, time,
                              4,    {{"east", "gw:1", true, 2}, {"west", "", false, 0, "why"}},
                              ready};
  CHECK(parse_cluster({{"status", status_json(cluster)}}).status == cluster);

  PoolStatus pool{3, 1, 2, 3, 4, 5, "a=b", "old", "new"};
  pool.rollout = {"current", "update", time, 6, "failure"};
  pool.group = {7, "formed"};
  pool.run = {{1, 2}, 8, {"uid"}, TaskFailure{1, 137, "killed", time, true}};
  pool.conditions = ready;
  CHECK(parse_pool({{"status", status_json(pool)}}).status == pool);

  AutoscalerStatus autoscaler{1, 9, 4, "why", time, {{"cpu", "90%", "70%"}}};
  autoscaler.events = {{time + Duration(250), 1, 4, "cpu", true}};
  autoscaler.waking = true;
  autoscaler.conditions = {{"AbleToScale", true, "Why", "because", 3, time}};
  CHECK(parse_pool({{"status", status_json(autoscaler)}}).autoscaler == autoscaler);
}

TEST_CASE("a condition's time moves only with its status") {
  const Time then(Seconds(10));
  const Time now(Seconds(20));
  const Conditions before{{"Ready", true, "A", "", 1, then}, {"Degraded", true, "A", "", 1, then}};
  const auto after = stamped({{"Ready", true, "B"}, {"Degraded", false, "A"}}, before, 2, now);
  CHECK(after[0] == Condition{"Ready", true, "B", "", 2, then});
  CHECK(after[1].since == now);
}

}  // namespace
}  // namespace tensor::api
