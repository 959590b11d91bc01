#include "lib/kube/election.hpp"

#include <array>
#include <random>

#include <catch2/catch_test_macros.hpp>

namespace tensor::kube {
namespace {

using Move = Election::Move;
constexpr Election::Instant start;

TEST_CASE("a standby claims a Lease that is free, or unchanged for its duration") {
  Election election("me");
  CHECK(election.observe({"other", "1", Seconds(15)}, start) == Move::Wait);
  CHECK(election.observe({"other", "2", Seconds(15)}, start + Seconds(14)) == Move::Wait);
  CHECK(election.observe({"other", "2", Seconds(15)}, start + Seconds(28)) == Move::Wait);
  CHECK(election.observe({"other", "2", Seconds(15)}, start + Seconds(29)) == Move::Claim);
  CHECK(election.observe({"", "3", Seconds(15)}, start + Seconds(30)) == Move::Claim);
}

TEST_CASE("a late leader stops writing, resumes on an untouched Lease, and else quits") {
  Election election("me");
  election.claimed(start);
  CHECK(election.may_write(start + Seconds(9)));
  CHECK_FALSE(election.may_write(start + Seconds(10)));
  CHECK(election.observe({"me", "1", Seconds(15)}, start + Seconds(60)) == Move::Claim);
  CHECK(election.observe({"other", "2", Seconds(15)}, start + Seconds(60)) == Move::Quit);
  CHECK(election.out_of_patience(start + Seconds(120)));
}

TEST_CASE("two candidates never both may write, however they stall") {
  int takeovers = 0;
  for (unsigned seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const std::array<std::string, 2> names{"a", "b"};
    std::array<Election, 2> candidates{Election(names[0]), Election(names[1])};
    std::array<Election::Instant, 2> wakes{};
    LeaseRecord lease;
    for (auto now = start; now < start + Seconds(200); now += Seconds(1)) {
      for (std::size_t i = 0; i < 2; ++i) {
        if (now < wakes.at(i)) continue;
        wakes.at(i) = now + Seconds(random() % 10 == 0 ? random() % 30 : 1);
        const auto move = candidates.at(i).observe(lease, now);
        if (move == Move::Quit) candidates.at(i) = Election(names.at(i));
        if (move != Move::Claim) continue;
        takeovers += !lease.holder.empty() && lease.holder != names.at(i) ? 1 : 0;
        lease = {names.at(i), lease.version + ".", Election::lease_duration};
        candidates.at(i).claimed(now);
      }
      REQUIRE_FALSE((candidates[0].may_write(now) && candidates[1].may_write(now)));
    }
  }
  CHECK(takeovers > 100);
}

}  // namespace
}  // namespace tensor::kube
