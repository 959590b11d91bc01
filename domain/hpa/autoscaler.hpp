#pragma once

// One whole decision: from every metric's proposal to a size, and the words for it.

#include "domain/hpa/behavior.hpp"
#include "domain/hpa/proposal.hpp"

namespace tensor::hpa {

struct Decision {
  int replicas = 0;
  int wanted = 0;
  std::string cause;  // The reading that asked for `wanted`.
  std::string explanation;
  std::optional<Time> held_until;
  std::vector<api::Reading> readings;
  api::Conditions conditions;  // The HPA's three, not yet stamped.
};

// `proposals` follow spec.metrics. The recommendation goes into `history`, which starts with
// `current` if it has none. Whoever makes the change adds its event.
[[nodiscard]] Decision decide(const api::Autoscaling& spec, int current,
                              const std::vector<Proposal>& proposals, History& history, Time now);

// For a pool that the autoscaler must leave as it is.
[[nodiscard]] Decision disabled(int current, const std::string& why);

}  // namespace tensor::hpa
