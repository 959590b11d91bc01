#pragma once

// Replays a trace through the operator's autoscaler.

#include <functional>

#include "cli/simulate/trace.hpp"
#include "domain/api/cluster.hpp"

namespace tensor::cli {

// One row's decision.
struct Outcome {
  int wanted = 0;  // By the load alone.
  int replicas = 0;
};

struct Simulation {
  api::Job job;
  // For each metric, what one pod requests of it; 0 unless the target is a Utilization.
  std::vector<api::Milli> requests;
  Trace trace;
  std::vector<Outcome> outcomes;

  // Fills `outcomes`, and tells `on_row` each row's position and reason.
  void run(int first_size, const std::function<void(std::size_t, const std::string&)>& on_row);

  // A size lasts until the next row.
  [[nodiscard]] double pod_hours() const;
  [[nodiscard]] Duration time_short() const;
  [[nodiscard]] std::string summary() const;
};

// Throws InputError if a Utilization target has no request to go by.
[[nodiscard]] std::vector<api::Milli> requests_of(const api::Job& job);

}  // namespace tensor::cli
