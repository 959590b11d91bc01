#include "lib/support/parallel.hpp"

#include <atomic>
#include <latch>
#include <stdexcept>
#include <vector>

#include <catch2/catch_test_macros.hpp>

namespace tensor {
namespace {

TEST_CASE("each index is visited once, and is finished on return") {
  for (std::size_t count = 0; count < 200; ++count) {
    std::vector<int> visits(count);
    parallel_for(count, 1 + count % 9, [&](std::size_t i) { ++visits[i]; });
    REQUIRE(visits == std::vector<int>(count, 1));
  }
}

TEST_CASE("work that blocks holds up no other work, however loops nest") {
  std::latch all_started(36);
  std::atomic<int> finished = 0;
  parallel_for(6, 6, [&](std::size_t) {
    parallel_for(6, 6, [&](std::size_t) {
      all_started.arrive_and_wait();
      ++finished;
    });
  });
  CHECK(finished == 36);
}

TEST_CASE("an exception ends the loop, and reaches the caller") {
  std::atomic<int> calls = 0;
  const auto fail = [&](std::size_t) {
    ++calls;
    throw std::range_error("no");
  };
  CHECK_THROWS_AS(parallel_for(1000, 4, fail), std::range_error);
  CHECK(calls <= 4);
}

}  // namespace
}  // namespace tensor
