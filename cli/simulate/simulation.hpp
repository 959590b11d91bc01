// Replays a trace of load through the operator's own HPA code for `kubectl tensor simulate`, with
// pods that are ready at once. It does no I/O.
#pragma once

#include <functional>

#include "cli/simulate/trace.hpp"
#include "domain/api/cluster.hpp"

namespace tensor::cli {

// Holds the decision for one row of the trace.
struct Outcome {
  int wanted = 0;  // The size that the load calls for, before any policy.
  int replicas = 0;
};

struct Simulation {
  api::Job job;
  // One pod's resource request for each metric with a Utilization target, and 0 for the others.
  std::vector<api::Milli> requests;
  Trace trace;
  std::vector<Outcome> outcomes;

  // Fills `outcomes`, and tells `on_row` each row's position and reason.
  void run(int first_size, const std::function<void(std::size_t, const std::string&)>& on_row);

  // In these sums, a size lasts until the next row.
  [[nodiscard]] double pod_hours() const;
  [[nodiscard]] Duration time_short() const;
  [[nodiscard]] std::string summary() const;
};

// Throws InputError if a Utilization target has no request to go by.
[[nodiscard]] std::vector<api::Milli> requests_of(const api::Job& job);

}  // namespace tensor::cli
