// Makes one decision of the HPA algorithm: it takes the largest of the metrics' proposals, applies
// `behavior`, and sets the conditions. The autoscaler and `simulate` call it. It does no I/O.
#pragma once

#include "domain/hpa/behavior.hpp"
#include "domain/hpa/proposal.hpp"

namespace tensor::hpa {

struct Decision {
  int replicas = 0;
  int wanted = 0;
  std::string cause;  // Describes the metric reading that led to `wanted`.
  std::string explanation;
  std::optional<Time> held_until;
  std::vector<api::Reading> readings;
  api::Conditions conditions;  // These are the HPA's three, not yet stamped.
};

// Decides the size from one proposal for each of spec.metrics, and adds the recommendation to
// `history`, which starts with `current` if empty. The caller adds the scale event.
[[nodiscard]] Decision decide(const api::Autoscaling& spec, int current,
                              const std::vector<Proposal>& proposals, History& history, Time now);

// Returns the decision for a pool that the autoscaler must leave as it is.
[[nodiscard]] Decision disabled(int current, const std::string& why);

}  // namespace tensor::hpa
