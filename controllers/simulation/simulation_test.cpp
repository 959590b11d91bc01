// SIMULATION_SEEDS=FIRST-LAST picks the histories; a failure prints its seed.

#include <cstdlib>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "controllers/simulation/history.hpp"
#include "lib/support/text.hpp"

namespace tensor::controllers::simulation {
namespace {

constexpr unsigned default_histories = 5000;

TEST_CASE("every history keeps the invariants, and converges") {
  const char* chosen = std::getenv("SIMULATION_SEEDS");
  const auto range =
      split(chosen != nullptr ? chosen : "1-" + std::to_string(default_histories), '-');
  const auto last = parse_integer(range.back()).value();
  for (auto seed = parse_integer(range.front()).value(); seed <= last; ++seed) {
    CAPTURE(seed);
    const auto violation = run_history(static_cast<unsigned>(seed));
    CAPTURE(violation);
    REQUIRE(violation.empty());
  }
}

TEST_CASE("the default histories catch each bug that is put in on purpose") {
  const auto [bug, symptom] = GENERATE(table<Bug, std::string>({
      {Bug::ExceedsMaxUnavailable, "more were taken down than maxUnavailable"},
      {Bug::TrustsTheWatchAlone, "more were taken down than maxUnavailable"},
      {Bug::DeletesOnStaleCache, "more were taken down than maxUnavailable"},
      {Bug::ForcesDeletions, "two live pods for one index"},
      {Bug::DrainsNobody, "a busy task was not drained"},
      {Bug::WaitsForBrokenPods, "it did not converge"},
      {Bug::ForgetsToWake, "it did not converge"},
      {Bug::KeepsEventsInMemory, "a policy was exceeded"},
      {Bug::ActsBeforeStoring, "a task that had succeeded ran again"},
      {Bug::ExceedsMaxSurge, "more were added than maxSurge"},
      {Bug::DrainsSurgePodsEarly, "more were taken down than maxUnavailable"},
      {Bug::ActsBeforeStoring, "a failure went uncounted"},
  }));
  unsigned seed = 1;
  while (seed <= default_histories && run_history(seed, bug) != symptom) ++seed;
  CAPTURE(bug, symptom);
  CHECK(seed <= default_histories);
}

}  // namespace
}  // namespace tensor::controllers::simulation
