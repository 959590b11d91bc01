#include "gateway/relay/replay.hpp"

#include <random>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>

namespace tensor::gateway {
namespace {

TEST_CASE("a replay gives back exactly the stream's tail") {
  const unsigned seed = GENERATE(range(0U, 20U));
  CAPTURE(seed);
  std::mt19937 random(seed);
  const std::size_t capacity = 1 + random() % 30;
  Replay replay(capacity);
  std::string stream;
  for (int step = 0; step < 20; ++step) {
    for (std::size_t offset = 0; offset <= stream.size() + 1; ++offset) {
      const bool kept = offset <= stream.size() && stream.size() - offset <= capacity;
      REQUIRE(replay.since(offset) == (kept ? std::optional(stream.substr(offset)) : std::nullopt));
    }
    std::string chunk(random() % 50, 0);
    for (char& byte : chunk) byte = static_cast<char>(random());
    replay.append(chunk);
    stream += chunk;
  }
}

}  // namespace
}  // namespace tensor::gateway
