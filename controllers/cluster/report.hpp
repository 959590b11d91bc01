#pragma once

#include "domain/view/settings.hpp"
#include "domain/view/view.hpp"

namespace tensor::controllers {

// What became of the cluster's own objects this reconcile.
struct ChildrenStatus {
  std::vector<Problem> problems;
  api::GatewayPin gateway;
  bool gateway_ready = true;
};

// No I/O.
[[nodiscard]] api::ClusterStatus report(const ClusterView& view, const ChildrenStatus& children,
                                        Time now);

// How long after the last write a status may wait. One costs the API server as much as three pods,
// so while the operator is `busy`, making pods comes before saying that they are on their way.
[[nodiscard]] Duration status_delay(const api::ClusterStatus& status,
                                    const api::ClusterStatus& stored, bool busy);

// When a run's deadline or its time to live ends, if either is counting.
[[nodiscard]] std::optional<Time> next_deadline(const api::Cluster& cluster);

}  // namespace tensor::controllers
