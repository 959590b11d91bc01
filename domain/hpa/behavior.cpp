#include "domain/hpa/behavior.hpp"

#include <algorithm>
#include <cmath>

#include "domain/hpa/proposal.hpp"

namespace tensor::hpa {
namespace {

constexpr std::size_t events_to_show = 10;

// `direction` is 1 for growing and -1 for shrinking; multiplying by it mirrors a comparison.
Allowance stabilize(const api::ScalingRules& rules, int direction, int current, int recommendation,
                    const History& history, Time now) {
  Allowance allowed{.stabilized = recommendation};
  for (const auto& [time, replicas] : history.recommendations) {
    const int holding = replicas * direction < current * direction ? current : replicas;
    if (now - time >= rules.window || holding * direction >= recommendation * direction) continue;
    if (holding * direction <= allowed.stabilized * direction) {
      allowed.stabilized = holding;
      allowed.held_until = time + rules.window;
    }
  }
  allowed.replicas = allowed.stabilized;
  return allowed;
}

Allowance allowed_by(const api::Policy& policy, int direction, int current, const History& history,
                     Time now) {
  Allowance allowed{.policy = policy};
  double start = current;
  for (const auto& event : history.events) {
    // A change the other way makes room, so if its time is uncertain it has expired.
    const bool makes_room = (event.to - event.from) * direction < 0;
    if (now - event.time + (makes_room ? history.uncertainty : Duration(0)) >= policy.period)
      continue;
    start -= event.to - event.from;
    if (!allowed.held_until) allowed.held_until = event.time + policy.period;
  }
  // The order of operations is Kubernetes', whose rounding shows: 100 + 10% allows 111.
  const double fraction = static_cast<double>(policy.value) / 100;
  if (policy.type == api::PolicyType::Pods) {
    allowed.replicas = saturate(start + direction * static_cast<double>(policy.value));
  } else {
    allowed.replicas =
        saturate(direction > 0 ? std::ceil(start * (1 + fraction)) : start * (1 - fraction));
  }
  return allowed;
}

Allowance allowed_by(const api::ScalingRules& rules, int direction, int current,
                     const History& history, Time now) {
  Allowance chosen{.replicas = current};
  if (rules.select == api::SelectPolicy::Disabled) return chosen;
  const int preference = rules.select == api::SelectPolicy::Max ? direction : -direction;
  for (const auto& policy : rules.policies) {
    const auto allowed = allowed_by(policy, direction, current, history, now);
    if (!chosen.policy || allowed.replicas * preference > chosen.replicas * preference) {
      chosen = allowed;
    }
  }
  if (chosen.replicas * direction < current * direction) chosen.replicas = current;
  return chosen;
}

}  // namespace

Allowance apply_behavior(const api::Autoscaling& spec, int current, int recommendation,
                         const History& history, Time now) {
  if (is_paused(spec, current, history)) return {};
  if (current > spec.max_replicas)
    return {spec.max_replicas, recommendation, reason::too_many_replicas};
  if (current < spec.min_replicas)
    return {spec.min_replicas, recommendation, reason::too_few_replicas};

  const bool growing = recommendation > current;
  const int direction = growing ? 1 : -1;
  const auto& rules = growing ? spec.up : spec.down;
  const auto stable = stabilize(rules, direction, current, recommendation, history, now);
  if (stable.replicas == current) return stable;

  auto limited = allowed_by(rules, direction, current, history, now);
  limited.limit = growing ? reason::scale_up_limit : reason::scale_down_limit;
  const int bound = growing ? spec.max_replicas : spec.min_replicas;
  if (bound * direction <= limited.replicas * direction) {
    limited = {.replicas = bound,
               .limit = growing ? reason::too_many_replicas : reason::too_few_replicas};
  }
  if (stable.replicas * direction <= limited.replicas * direction) return stable;
  limited.stabilized = stable.stabilized;
  return limited;
}

void remember(History& history, const api::Autoscaling& spec, Recommendation recommendation) {
  const auto now = recommendation.time;
  // Of two equal recommendations, the later outlasts the earlier in every window.
  std::erase_if(history.recommendations, [&](const Recommendation& old) {
    return old.replicas == recommendation.replicas ||
           now - old.time >= std::max(spec.up.window, spec.down.window);
  });
  history.recommendations.push_back(recommendation);

  Seconds longest{0};
  for (const auto* rules : {&spec.up, &spec.down}) {
    for (const auto& policy : rules->policies) longest = std::max(longest, policy.period);
  }
  auto& events = history.events;
  while (events.size() > events_to_show && now - events.front().time >= longest) {
    events.erase(events.begin());
  }
  if (events.size() > events_to_show) events[events.size() - events_to_show - 1].reason.clear();
}

}  // namespace tensor::hpa
