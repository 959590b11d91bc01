// Tests how the gateways of several sites read each other's memberships and reports.

#include "gateway/federation/exchange.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "lib/support/json.hpp"

namespace tensor::gateway {
namespace {

using Catch::Matchers::ContainsSubstring;
using topology::Membership;
using enum topology::TaskState;

// Every site's pods have the same IPs.
Membership site(const std::string& name, bool with_ps = false) {
  Membership membership{.uid = name + "-uid-0000",
                        .generation = 1,
                        .address_pattern = "{job}-{index}.demo.ml.svc:2222",
                        .port = 2222,
                        .jobs = {{"worker",
                                  {.replicas = 2,
                                   .tasks = {{0, "10.0.0.2", Ready, name + "0"},
                                             {1, "10.0.0.3", Draining, name + "1"}},
                                   .capacity = 6}}},
                        .federation = topology::Federation{"shared", name}};
  if (with_ps) membership.jobs["ps"] = {.replicas = 1, .tasks = {{0, "10.0.0.9", Ready, name}}};
  return membership;
}

Peer peer(const Membership& membership, const std::string& problem = "") {
  return {{membership.federation->site, membership.uid, "gw:1"},
          1,
          "192.0.2.1",
          1,
          membership,
          problem};
}

TEST_CASE("tasks of two sites with one IP are told apart") {
  const RoutingTable routes(site("east"), {peer(site("west"))}, 0, "10.0.0.1");
  CHECK(routes.find("v4-10-0-0-2.east-uid.site:2222")->ip == "10.0.0.2");
  CHECK(routes.find("10.0.0.2:2222")->task.incarnation == "east0");
  const auto far = routes.find("v4-10-0-0-2.west-uid.site:2222").value();
  CHECK(far.task == TaskIncarnation{{"worker", 4000}, "west0"});
  CHECK(far.ip == "192.0.2.1");
  CHECK(far.server_name == "p2222.v4-10-0-0-2.west-uid.site");
  CHECK(routes.native_tasks().size() == 4);
  CHECK(routes.find("v4-10-0-0-1.east-uid.site:40000"));  // A client's port at the gateway.
  CHECK_FALSE(routes.find("v4-10-0-0-77.east-uid.site:2222"));
  CHECK_FALSE(routes.find("v4-10-0-0-2.east-uid.site:9090"));
  CHECK_FALSE(routes.find("v4-10-0-0-2.nort-uid.site:2222"));
}

TEST_CASE("a lost site's workers go, and its ps is awaited") {
  const RoutingTable before(site("east"), {peer(site("west", true))});
  const RoutingTable after(site("east"), {peer(site("west", true), "cut")});
  CHECK(before.joined().jobs.at("ps").tasks.at(0).state == Ready);
  CHECK(after.joined().jobs.at("ps").tasks.at(0).state == Starting);
  CHECK(after.joined().jobs.at("ps").replicas == 1);
  CHECK(after.joined().jobs.at("worker").tasks.size() == 2);
  CHECK_FALSE(after.still_has(*before.find("v4-10-0-0-2.west-uid.site:2222")));
  CHECK(after.sites().at(1) == api::SiteStatus{"west", "gw:1", false, 0, "cut"});
}

TEST_CASE("a site's own ps wins, and a Custom job is never mixed with a Native one") {
  auto east = site("east", true);
  east.jobs["worker"].runtime = "Custom";
  const RoutingTable routes(east, {peer(site("west", true))});
  CHECK(routes.joined().jobs == east.jobs);
}

TEST_CASE("a peer hears of pending work, and of its draining tasks once clients let go") {
  const auto west = peer(site("west"));
  const RoutingTable routes(site("east"), {west});
  Load load{.pending = {{"worker", 7}}};
  CHECK(at(parse_json(site_report(west, routes, load)), {"released"}).empty());
  load.released = {{{"worker", 1}, "east1"}, {{"worker", 4001}, "west1"}};
  const auto heard =
      std::get<Report>(parse_report(site_report(west, routes, load), site("west"), {}));
  CHECK(heard.pending.at("worker") == 7);
  CHECK(heard.released == std::set<TaskIncarnation>{{{"worker", 1}, "west1"}});
}

TEST_CASE("a site is used only if it is the registered one, and reaches us too") {
  const auto federation = *site("east").federation;
  Peer west{.site = {"west", site("west").uid}};
  const auto response = [&](const Membership& from, bool reaches) {
    const auto report = site_report(west, RoutingTable(site("east")), {});
    return site_response("east", report, RoutingTable(from), reaches);
  };
  auto other = site("west");
  other.federation->name = "other";
  CHECK_THROWS_WITH(response(other, true), ContainsSubstring("not in this federation"));
  CHECK_THROWS_WITH(response(site("east"), true), ContainsSubstring("leads back"));
  CHECK_THROWS_WITH(apply_site_response(west, response(site("nort"), true), federation),
                    ContainsSubstring("another cluster"));
  CHECK_THROWS_WITH(apply_site_response(west, "<html>", federation),
                    ContainsSubstring("not a gateway"));
  apply_site_response(west, response(site("west"), false), federation);
  CHECK_THAT(west.problem, ContainsSubstring("cannot reach this one"));
  CHECK(response(site("west"), true) == R"({"reachesYou":true})");
  apply_site_response(west, response(site("west"), true), federation);
  CHECK(west.connected());
}

TEST_CASE("an overflow site counts what the others have no room for") {
  const auto [overflow, others_too, problem, pending, share] =
      GENERATE(table<bool, bool, std::string, int, int>({{false, false, "", 4, 4},
                                                         {true, false, "", 6, 0},
                                                         {true, false, "", 9, 3},
                                                         {true, true, "", 4, 4},
                                                         {true, false, "cut", 4, 4}}));
  auto own = site("west");
  auto other = site("east");
  own.federation->overflow = overflow;
  other.federation->overflow = others_too;
  const RoutingTable routes(own, {peer(other, problem)});
  CHECK(local_share({.pending = {{"worker", pending}}}, routes).pending.at("worker") == share);
}

}  // namespace
}  // namespace tensor::gateway
