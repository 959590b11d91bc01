// Makes one autoscaling decision for a pool, and stores it in the status before it writes /scale.
// All I/O goes through callbacks, so the reconciler and the simulation test share this code.
#pragma once

#include "domain/api/cluster.hpp"
#include "domain/api/pool.hpp"
#include "domain/hpa/autoscaler.hpp"

namespace tensor::controllers {

struct Step {
  int replicas = 0;
  // If the size changes, this holds the event, so that no restart forgets what a policy counts.
  api::AutoscalerStatus status;
  bool must_store = false;

  // Stores the status, and only then writes the size, onto the pool that `store` returns.
  void commit(const std::function<api::Pool(const api::AutoscalerStatus&)>& store,
              const std::function<void(const api::Pool&, int replicas)>& rescale) const {
    const auto stored = store(status);
    if (replicas != stored.spec.replicas) rescale(stored, replicas);
  }
};

// A scale event is dated this far ahead, because the size is written after it.
inline constexpr Duration scale_allowance{500};

// Decides a size. The caller keeps `recommendations`, and a stopped cluster has no `proposals`.
[[nodiscard]] Step step(const api::Autoscaling& spec, const api::Pool& pool,
                        const std::vector<hpa::Proposal>& proposals,
                        std::vector<hpa::Recommendation>& recommendations, Time now);

}  // namespace tensor::controllers
