#include "controllers/autoscaler/step.hpp"

namespace tensor::controllers {
namespace {

// An event was stored, but the operator never got to change the size.
bool never_happened(const api::ScaleEvent& event, const api::Pool& pool) {
  const auto changes_since = pool.meta.generation - event.generation;
  return changes_since == 0 || (changes_since == 1 && pool.spec.replicas == event.from);
}

}  // namespace

Step step(const api::Autoscaling& spec, const api::Pool& pool,
          const std::vector<autoscaling::Proposal>& proposals,
          std::vector<autoscaling::Recommendation>& recommendations, Time now) {
  const auto& stored = pool.autoscaler;
  const int current = pool.spec.replicas;
  autoscaling::History history{std::move(recommendations), stored.events};
  const bool retracted = !history.events.empty() && never_happened(history.events.back(), pool);
  if (retracted) history.events.pop_back();
  if (proposals.empty()) history.recommendations.clear();

  auto decision = proposals.empty()
                      ? autoscaling::disabled(current, "the cluster is suspended or finished")
                      : autoscaling::decide(spec, current, proposals, history, now);
  recommendations = std::move(history.recommendations);
  if (decision.replicas != current) {
    history.events.push_back({now + scale_allowance, current, decision.replicas, decision.cause,
                              pool.meta.generation});
  }
  if (decision.held_until) decision.held_until = std::chrono::ceil<Seconds>(*decision.held_until);
  Step result{decision.replicas,
              {spec.min_replicas, spec.max_replicas, decision.wanted,
               std::move(decision.explanation), decision.held_until, std::move(decision.readings),
               std::move(history.events),
               api::stamped(std::move(decision.conditions), stored.conditions,
                            pool.meta.generation, now)}};
  result.must_store = retracted || result.replicas != current;
  return result;
}

}  // namespace tensor::controllers
