#pragma once

#include <string>

namespace tensor::controllers::simulation {

// Faults put into the operator on purpose, to show that the simulation would notice.
enum class Bug {
  None,
  OverdrawsTheBudget,
  TrustsTheWatchAlone,
  DeletesOnStaleNews,
  ForcesDeletions,
  DrainsNobody,
  WaitsForBrokenPods,
  ForgetsToWake,
  KeepsEventsInMemory,
  ActsBeforeStoring,
};

// Random edits, pod failures, stale caches, failed writes and operator restarts; then peace, in
// which the cluster must converge. Returns the invariant that broke, or nothing.
[[nodiscard]] std::string run_history(unsigned seed, Bug bug = Bug::None);

}  // namespace tensor::controllers::simulation
