#pragma once

#include "controllers/model/settings.hpp"
#include "controllers/model/view.hpp"

namespace tensor::controllers {

// What became of the cluster's own objects this turn.
struct Upkeep {
  std::vector<Problem> problems;
  api::GatewayPin gateway;
  bool gateway_ready = true;
};

// No I/O.
[[nodiscard]] api::ClusterStatus report(const ClusterView& view, const Upkeep& upkeep, Time now);

// When a run's deadline or its time to live ends, if either is counting.
[[nodiscard]] std::optional<Time> next_deadline(const api::Cluster& cluster);

}  // namespace tensor::controllers
