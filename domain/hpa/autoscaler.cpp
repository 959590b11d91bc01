#include "domain/hpa/autoscaler.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "lib/support/text.hpp"

namespace tensor::hpa {
namespace {

using api::Condition;

std::string show(const api::Metric& metric, api::Milli value) {
  if (metric.type == api::TargetType::Utilization) return fmt::format("{}%", value);
  const bool bytes = metric.source == api::MetricSource::Resource && metric.name == "memory";
  return bytes ? api::format_bytes(value) : api::format_number(value);
}

Condition failed_metric(const api::Metric& metric, const std::string& failure) {
  const char* reason =
      metric.source == api::MetricSource::Resource ? reason::failed_get_resource_metric
      : metric.source == api::MetricSource::Pods   ? reason::failed_get_pods_metric
                                                   : reason::failed_get_external_metric;
  return {condition::scaling_active, false, reason, metric.name + ": " + failure};
}

Decision unchanged(int current, const Condition& inactive) {
  return {
      .replicas = current,
      .wanted = current,
      .explanation = fmt::format("stays at {} ({})", current, inactive.message),
      .conditions = {
          {condition::able_to_scale, true, reason::succeeded_get_scale, "the size can be changed"},
          inactive,
          {condition::scaling_limited, false, reason::desired_within_range, "no limit applies"}}};
}

// Names the rule that keeps the size from being the wanted one.
std::string limiting_rule(const api::Autoscaling& spec, const Allowance& allowed, bool growing) {
  if (allowed.limit == reason::too_many_replicas) return "maxReplicas";
  if (allowed.limit == reason::too_few_replicas) return "minReplicas";
  if (const auto& policy = allowed.policy) {
    const bool pods = policy->type == api::PolicyType::Pods;
    return fmt::format("the policy of {} per {} s",
                       pods ? counted(policy->value, "pod") : fmt::format("{}%", policy->value),
                       policy->period.count());
  }
  if (allowed.limit != reason::desired_within_range) return "selectPolicy Disabled";
  return fmt::format("the stabilization window of {} s",
                     (growing ? spec.up : spec.down).window.count());
}

void explain(Decision& decision, const api::Autoscaling& spec, int current,
             const Allowance& allowed, const Condition& active) {
  const bool growing = decision.wanted > current;
  decision.replicas = allowed.replicas;
  decision.held_until = allowed.held_until;
  decision.explanation = allowed.replicas == decision.wanted
                             ? fmt::format("wants {} ({})", decision.wanted, decision.cause)
                             : fmt::format("wants {}, held at {} by {}", decision.wanted,
                                           allowed.replicas, limiting_rule(spec, allowed, growing));
  Condition able{condition::able_to_scale, true, reason::ready_for_new_scale,
                 "the size can be changed"};
  if (allowed.replicas != current) {
    able.reason = reason::succeeded_rescale;
    able.message = fmt::format("scaled from {} to {}", current, allowed.replicas);
  } else if (allowed.stabilized != decision.wanted) {
    able.reason = growing ? reason::scale_up_stabilized : reason::scale_down_stabilized;
    able.message = "recent recommendations hold the size";
  }
  const bool limited = allowed.limit != reason::desired_within_range;
  decision.conditions = {able,
                         active,
                         {condition::scaling_limited, limited, std::string(allowed.limit),
                          limited ? decision.explanation : "no limit applies"}};
}

}  // namespace

Decision disabled(int current, const std::string& why) {
  return unchanged(current, {condition::scaling_active, false, reason::scaling_disabled, why});
}

Decision decide(const api::Autoscaling& spec, int current, const std::vector<Proposal>& proposals,
                History& history, Time now) {
  if (is_paused(spec, current, history)) {
    return disabled(current, "the pool was scaled to 0; scale it up to resume autoscaling");
  }
  if (history.recommendations.empty()) history.recommendations.push_back({now, current});

  Decision decision{.wanted = -1};
  Condition active{condition::scaling_active, true, reason::valid_metric_found,
                   "every metric can be read"};
  for (std::size_t i = 0; i < proposals.size(); ++i) {
    const auto& [replicas, value, failure] = proposals[i];
    const auto& metric = spec.metrics.at(i);
    if (!failure.empty() && active.holds) active = failed_metric(metric, failure);
    if (!replicas) continue;
    const api::Reading reading{metric.name, show(metric, value), show(metric, metric.target)};
    decision.readings.push_back(reading);
    if (*replicas <= decision.wanted) continue;
    decision.wanted = *replicas;
    // With no task to share it, a total stays a total.
    const bool is_average = metric.type != api::TargetType::Value;
    decision.cause = fmt::format("{} is {}{} for a target of {}{}", reading.name, reading.value,
                                 !is_average   ? ""
                                 : current > 0 ? " per task,"
                                               : " in all,",
                                 reading.target, is_average && current == 0 ? " per task" : "");
  }

  if (current < spec.min_replicas || current > spec.max_replicas) {
    decision.wanted = std::clamp(current, spec.min_replicas, spec.max_replicas);
    decision.cause = "the size was outside minReplicas and maxReplicas";
  } else if (decision.wanted < 0 || (!active.holds && decision.wanted <= current)) {
    auto held = unchanged(current, active);
    held.readings = std::move(decision.readings);
    return held;
  }
  const auto allowed = apply_behavior(spec, current, decision.wanted, history, now);
  remember(history, spec, {now, decision.wanted});
  explain(decision, spec, current, allowed, active);
  return decision;
}

}  // namespace tensor::hpa
