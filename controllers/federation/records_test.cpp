#include "controllers/federation/records.hpp"

#include <random>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

namespace tensor::controllers {
namespace {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("a path means the same with or without its slashes") {
  const std::string prefix = GENERATE("/a/b", "a/b", "/a/b/", "//a//b");
  CHECK(sites_folder({.path_prefix = prefix}, "shared") == "/a/b/federations/shared/");
}

TEST_CASE("DNS records name the gateway and the ready tasks, as CoreDNS's etcd plugin wants") {
  using enum topology::TaskState;
  const Registration registration{
      "shared",
      "[2001:db8::1]:443",
      {.uid = "u",
       .port = 2222,
       .jobs = {{"worker", {.tasks = {{0, "10.0.0.2", Ready}, {1, "10.0.0.3", Draining}}}}}}};
  CHECK(dns_records({.domain = "Tensor.Example.", .site = "east"}, registration) ==
        Records{{"/skydns/example/tensor/shared/east/gateway",
                 R"({"host":"2001:db8::1","port":443,"ttl":5,"uid":"u"})"},
                {"/skydns/example/tensor/shared/east/worker-0",
                 R"({"host":"10.0.0.2","port":2222,"ttl":5,"uid":"u"})"}});
}

TEST_CASE("a malformed record is passed over, and the others are kept") {
  const auto [key, value, cause] = GENERATE(table<std::string, std::string, std::string>({
      {"bad", "\xff{", "not JSON"},
      {"bad", "[]", "not JSON"},
      {"bad", R"({"uid":"12345678"})", "address"},
      {"bad", R"({"uid":"12345678","address":"host"})", "address"},
      {"bad", R"({"uid":"12345678","address":"host:65536"})", "address"},
      {"bad", R"({"uid":"12345678","address":"a@host/x:1"})", "address"},
      {"bad", R"({"uid":"12345678","address":"host:1\r\nX: 1"})", "address"},
      {"a/b", R"({"uid":"12345678","address":"host:1"})", "site's name"},
      {"", R"({"uid":"12345678","address":"host:1"})", "site's name"},
  }));
  const auto found = read_sites({{"/f/" + key, {value}},
                                 {"/f/east", {"ours"}},
                                 {"/f/west", {R"({"uid":"abcdefgh","address":"gw:1"})"}}},
                                "/f/", "east");
  CHECK(found.others == std::vector<topology::Site>{{"west", "abcdefgh", "gw:1"}});
  REQUIRE(found.warnings.size() == 1);
  CHECK_THAT(found.warnings[0], ContainsSubstring(cause));
}

TEST_CASE("one round of changes is enough, and never touches a live stranger's record") {
  std::mt19937 random(1);
  const auto record = [&](const std::string& uid) {
    return R"({"uid":")" + uid + R"(","n":)" + std::to_string(random() % 2) + "}";
  };
  for (int round = 0; round < 500; ++round) {
    Records wanted;
    etcd::Entries stored;
    for (const char* key : {"a", "b", "c"}) {
      if (random() % 2 == 0) wanted[key] = record("us");
      if (random() % 2 == 0) {
        stored[key] = {record(random() % 4 == 0 ? "them" : "us"), static_cast<int>(random() % 3),
                       9};
      }
    }
    const auto is_theirs = [&](const std::string& key) {
      return stored.contains(key) && stored.at(key).lease != 0 &&
             stored.at(key).value.find("them") != std::string::npos;
    };
    const auto [writes, taken] = changes_for(wanted, stored, "us", 1);
    if (!taken.empty()) {
      REQUIRE((writes.empty() && is_theirs(taken) && wanted.contains(taken)));
      continue;
    }
    for (const auto& [key, value, revision] : writes) {
      REQUIRE((!is_theirs(key) && revision == (stored.contains(key) ? 9 : 0)));
      stored.erase(key);
      if (value) stored[key] = {*value, 1, 10};
    }
    std::erase_if(stored,
                  [](auto& each) { return each.second.value.find("them") != std::string::npos; });
    REQUIRE(stored.size() == wanted.size());
    for (const auto& [key, value] : wanted) {
      REQUIRE((stored.at(key).value == value && stored.at(key).lease == 1));
    }
  }
}

}  // namespace
}  // namespace tensor::controllers
