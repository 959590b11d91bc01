#include "gateway/activity/activity.hpp"

#include <random>

#include <catch2/catch_test_macros.hpp>

#include "gateway/activity/shares.hpp"
#include "lib/support/json.hpp"

namespace tensor::gateway {
namespace {

const Time noon = Time(std::chrono::days(20'000) + std::chrono::hours(12));

Json report_of(int step, const std::string& state = "running", int id = 1) {
  const Json training{{"id", id},        {"model", "mnist"}, {"state", state},
                      {"epoch", 1},      {"epochs", 2},      {"step", step},
                      {"steps", 10'000}, {"secondsLeft", 9}, {"logs", {{"loss", 1.0 / step}}}};
  return {{"who", {{"user", "ml"}, {"host", "laptop"}, {"run", "sweep-1"}}},
          {"age", 60},
          {"trainings", Json::array({training})}};
}

TEST_CASE("a client is listed with its claims, and never with its id") {
  Activity activity;
  REQUIRE(activity.note("secret-id", report_of(5), noon) != nullptr);
  CHECK(activity.note("secret-id", report_of(6), noon) == nullptr);
  const auto client = activity.json(noon, false).at(0);
  CHECK(client["claims"] == Json{{"user", "ml"}, {"host", "laptop"}, {"run", "sweep-1"}});
  CHECK(time_at(client, {"since"}) == noon - Seconds(60));
  CHECK(client["trainings"][0]["step"] == 6);
  CHECK(dump(client).find("secret") == std::string::npos);
  CHECK(activity.find(text_at(client, {"name"})) == std::vector<std::string>{"secret-id"});
  CHECK(activity.find("sweep-1") == std::vector<std::string>{"secret-id"});
  CHECK(activity.json(noon + Seconds(16), false)[0]["state"] == "silent");
}

TEST_CASE("a training that was under way ends as its client does") {
  for (const auto& [how, state] :
       std::map<Presence, std::string>{{Presence::Left, "interrupted"},
                                       {Presence::Lost, "lost"},
                                       {Presence::Disconnected, "disconnected"}}) {
    Activity activity;
    activity.note("a", report_of(9, "finished", 1), noon);
    activity.note("a", report_of(5, "running", 2), noon);
    REQUIRE(activity.end("a", how, noon) != nullptr);
    CHECK(activity.end("a", Presence::Left, noon) == nullptr);
    const auto trainings = activity.json(noon, false)[0]["trainings"];
    CHECK(trainings[0]["state"] == "finished");
    CHECK(trainings[1]["state"] == state);
    CHECK_FALSE(trainings[1].contains("secondsLeft"));
    CHECK(activity.find("sweep-1").empty());
    CHECK(activity.json(noon + std::chrono::hours(2), false).empty());
    // A laptop that slept comes back, but one that was disconnected does not.
    CHECK((activity.note("a", report_of(6), noon) != nullptr) == (how == Presence::Lost));
  }
}

TEST_CASE("what clients send takes bounded room, and the loss still spans the whole training") {
  Activity activity;
  for (int step = 1; step <= 10'000; ++step) activity.note("a", report_of(step), noon);
  const auto losses = activity.json(noon, true)[0]["trainings"][0]["losses"];
  CHECK((losses.size() >= 64 && losses.size() <= 128));
  CHECK(losses.front()[1] == 1.0);
  CHECK(losses.back()[0] > 0.98);

  for (int i = 2; i < 500; ++i) {
    activity.note("a", report_of(1, "finished", i), noon);
    activity.note(std::to_string(i), {{"who", {{"user", std::string(5000, 'x')}}}}, noon);
    activity.end(std::to_string(i), Presence::Left, noon);
  }
  const auto clients = activity.json(noon, false);
  CHECK(clients.size() == 65);
  CHECK(clients[0]["trainings"].size() == 16);
  CHECK(clients[0]["trainings"][0]["state"] == "running");
  CHECK(dump(clients[1]).size() < 400);
}

TEST_CASE("clients settle on even shares, whatever their order and their earlier shares") {
  std::mt19937 random(26);
  for (int round = 0; round < 500; ++round) {
    topology::JobMembers job;
    std::vector<Share> shares(1 + random() % 6);
    std::vector<std::size_t> wanted;
    wanted.reserve(shares.size());
    for (std::size_t i = 0; i < shares.size(); ++i) wanted.push_back(1 + random() % 5);
    const auto request = [&](std::size_t client) {
      std::vector<const Share*> others;
      for (const auto& share : shares) {
        if (&share != &shares[client]) others.push_back(&share);
      }
      auto next = share_of(job, wanted[client], shares[client], others);
      return std::exchange(shares[client], next) != next;
    };
    const int size = 1 + static_cast<int>(random() % 20);
    for (int index = 0; index < size; ++index) {
      job.tasks.push_back({.index = index, .state = topology::TaskState::Ready});
      request(random() % shares.size());
    }
    int rounds = 0;
    for (bool moved = true; std::exchange(moved, false); ++rounds) {
      REQUIRE(rounds < 10);
      for (std::size_t client = 0; client < shares.size(); ++client) moved |= request(client);
    }
    std::vector<int> users(job.tasks.size());
    for (std::size_t client = 0; client < shares.size(); ++client) {
      CHECK(shares[client].size() == std::min(wanted[client], users.size()));
      for (const int index : shares[client]) ++users[static_cast<std::size_t>(index)];
    }
    CHECK(std::ranges::max(users) - std::ranges::min(users) <= 1);
  }
}

}  // namespace
}  // namespace tensor::gateway
