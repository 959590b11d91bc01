// Runs one seeded history of edits and faults against the real planners, for the simulation test.
// Everything happens in memory, on the calling thread.
#pragma once

#include <string>

namespace tensor::controllers::simulation {

// These faults are put into the operator on purpose, to show that the simulation would notice.
enum class Bug {
  None,
  ExceedsMaxUnavailable,
  TrustsTheWatchAlone,
  DeletesOnStaleCache,
  ForcesDeletions,
  DrainsNobody,
  WaitsForBrokenPods,
  ForgetsToWake,
  KeepsEventsInMemory,
  ActsBeforeStoring,
  ExceedsMaxSurge,
  DrainsSurgePodsEarly,
};

// After random edits, pod failures, stale caches, failed writes and restarts, the cluster must
// converge. Returns the invariant that broke, or "".
[[nodiscard]] std::string run_history(unsigned seed, Bug bug = Bug::None);

}  // namespace tensor::controllers::simulation
