#include "gateway/relay/admission.hpp"

#include <algorithm>
#include <random>
#include <utility>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>

namespace tensor::gateway {
namespace {

using Decision = Admission::Decision;

TEST_CASE("a freed place goes to the client that holds the fewest") {
  Admission admission(2, 2);
  CHECK(admission.arrive("flood", 1) == Decision::Admitted);
  CHECK(admission.arrive("flood", 2) == Decision::Admitted);
  CHECK(admission.arrive("flood", 3) == Decision::Queued);
  CHECK(admission.arrive("flood", 4) == Decision::Queued);
  CHECK(admission.arrive("flood", 5) == Decision::Refused);
  CHECK(admission.arrive("polite", 6) == Decision::Queued);
  CHECK(admission.over_its_share("polite") == "flood");
  CHECK_FALSE(admission.over_its_share("flood"));
  CHECK(admission.release("flood") == 6);
  CHECK_FALSE(admission.over_its_share("polite"));
  admission.leave_queue("flood", 3);
  CHECK(admission.release("polite") == 4);
  CHECK_FALSE(admission.release("flood"));
  CHECK(admission.held() == 1);
}

TEST_CASE("clients that hold the same take turns") {
  Admission admission(1, 5);
  admission.arrive("a", 1);
  for (const int ticket : {2, 3}) admission.arrive("a", ticket);
  for (const int ticket : {4, 5}) admission.arrive("b", ticket);
  CHECK(admission.release("a") == 2);
  CHECK(admission.release("a") == 4);
  CHECK(admission.release("b") == 3);
  CHECK(admission.release("a") == 5);
}

TEST_CASE("admission keeps its limits and its fairness in random histories") {
  const unsigned seed = GENERATE(range(0U, 50U));
  CAPTURE(seed);
  std::mt19937 random(seed);
  const std::size_t places = 1 + random() % 6;
  const std::size_t limit = random() % 4;
  Admission admission(places, limit);
  std::map<std::string, std::size_t> held;
  std::map<Admission::Ticket, std::string> waiting;
  for (Admission::Ticket ticket = 0; ticket < 300; ++ticket) {
    const auto client = std::to_string(random() % 4);
    if (random() % 2 == 0) {
      const auto queued =
          std::ranges::count_if(waiting, [&](auto& w) { return w.second == client; });
      const auto want = admission.held() < places      ? Decision::Admitted
                        : std::cmp_less(queued, limit) ? Decision::Queued
                                                       : Decision::Refused;
      REQUIRE(admission.arrive(client, ticket) == want);
      if (want == Decision::Admitted) ++held[client];
      if (want == Decision::Queued) waiting[ticket] = client;
    } else if (held[client] > 0) {
      --held[client];
      const auto next = admission.release(client);
      REQUIRE(next.has_value() == !waiting.empty());
      if (!next) continue;
      const auto winner = waiting.at(*next);
      for (const auto& [other, name] : waiting) {
        REQUIRE((name == winner ? other >= *next : held[name] >= held[winner]));
      }
      ++held[winner];
      waiting.erase(*next);
    }
    REQUIRE(admission.held() <= places);
    REQUIRE(admission.queued() == waiting.size());
  }
}

}  // namespace
}  // namespace tensor::gateway
