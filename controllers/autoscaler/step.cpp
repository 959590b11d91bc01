#include "controllers/autoscaler/step.hpp"

namespace tensor::controllers {
namespace {

// Returns whether the autoscaler itself took a pool to zero, so that it is not paused by a user.
bool has_slept(const api::AutoscalerStatus& stored, const hpa::History& history) {
  if (!stored.conditions.empty()) return stored.waking || stored.min_replicas == 0;
  // A new pool has no status for a few seconds. A paused one gets no recommendation.
  return !history.recommendations.empty() && history.recommendations.front().replicas == 0;
}

}  // namespace

Step step(const api::Autoscaling& spec, const api::Pool& pool,
          const std::vector<hpa::Proposal>& proposals,
          std::vector<hpa::Recommendation>& recommendations, Time now) {
  const auto& stored = pool.autoscaler;
  const int current = pool.spec.replicas;
  hpa::History history{std::move(recommendations), stored.events, scale_allowance};
  history.slept = current == 0 && has_slept(stored, history);
  // The operator may have stored the last event and then failed to change the size.
  const bool unsettled = !history.events.empty() && history.events.back().pending;
  if (unsettled) history.events.back().pending = false;
  if (unsettled && history.events.back().from == current) history.events.pop_back();
  if (proposals.empty()) history.recommendations.clear();

  auto decision = proposals.empty() ? hpa::disabled(current, "the cluster is suspended or finished")
                                    : hpa::decide(spec, current, proposals, history, now);
  recommendations = std::move(history.recommendations);
  if (decision.replicas != current) {
    history.events.push_back({now + scale_allowance, current, decision.replicas, decision.cause,
                              /*pending=*/true});
  }
  if (decision.held_until) decision.held_until = std::chrono::ceil<Seconds>(*decision.held_until);
  Step result{
      decision.replicas,
      {spec.min_replicas, spec.max_replicas, decision.wanted, std::move(decision.explanation),
       decision.held_until, std::move(decision.readings), std::move(history.events),
       api::stamped(std::move(decision.conditions), stored.conditions, pool.meta.generation, now)}};
  result.status.waking = history.slept && spec.min_replicas > 0;
  result.must_store =
      unsettled || result.replicas != current || result.status.waking != stored.waking;
  return result;
}

}  // namespace tensor::controllers
