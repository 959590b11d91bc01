#pragma once

// One reconcile of the autoscaler for one pool. No I/O.

#include "domain/api/cluster.hpp"
#include "domain/api/pool.hpp"
#include "domain/hpa/autoscaler.hpp"

namespace tensor::controllers {

struct Step {
  int replicas = 0;
  // If the size changes, this holds the event, and must be stored before the size is written:
  // then no restart can forget a change that a policy counts.
  api::AutoscalerStatus status;
  bool must_store = false;
};

// How long after its event's time a change of size may still be made.
inline constexpr Duration scale_allowance{500};

// `recommendations` is the caller's memory. No proposals means that the cluster is not running.
[[nodiscard]] Step step(const api::Autoscaling& spec, const api::Pool& pool,
                        const std::vector<hpa::Proposal>& proposals,
                        std::vector<hpa::Recommendation>& recommendations, Time now);

}  // namespace tensor::controllers
