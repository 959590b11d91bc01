#include "gateway/relay/routing_table.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "gateway/testing/demo.hpp"

namespace tensor::gateway {
namespace {

TEST_CASE("only a member's own address or IP, with the cluster's port, is a target") {
  const auto [target, incarnation] = GENERATE(table<std::string, std::string>({
      {"worker-0.demo.ml.svc:2222", "a-0"},
      {"WORKER-1.demo.ml.svc:2222", "b-0"},
      {"10.0.0.2:2222", "b-0"},
      {"[fd00::7]:2222", "p-0"},
      {"worker-0.demo.ml.svc:9090", ""},
      {"worker-0.demo.other.svc:2222", ""},
      {"worker-3.demo.ml.svc:2222", ""},
      {"10.0.0.3:2222", ""},
      {"10.0.0.1", ""},
      {":2222", ""},
      {"", ""},
  }));
  CHECK(RoutingTable(demo()).find(target).value_or(Destination{}).task.incarnation == incarnation);
}

}  // namespace
}  // namespace tensor::gateway
