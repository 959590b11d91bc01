#include "cli/manifest/rules.hpp"

#include <algorithm>
#include <map>

#include <re2/re2.h>

#include "domain/topology/names.hpp"
#include "lib/support/json.hpp"

namespace tensor::cli {
namespace {

using std::ranges::all_of;
using std::ranges::any_of;

bool is(const Json& self, const char* field, std::string_view value) {
  return text_at(self, {field}) == value;
}

bool is_custom(const Json& job) { return is(job, "runtime", "Custom"); }
bool is_pods_policy(const Json& policy) { return is(policy, "type", "Pods"); }

bool uses_external(const Json& autoscaling) {
  return any_of(items_at(autoscaling, {"metrics"}),
                [](const Json& metric) { return metric.contains("external"); });
}

// Returns whether `field` is set exactly when `type` names it.
bool set_by_type(const Json& self, const char* field, std::string_view type) {
  return self.contains(field) == is(self, "type", type);
}

const std::map<std::string, Rule>& rules() {
  static const std::map<std::string, Rule> all{
      {"self.metadata.name.matches('^[a-z]([-a-z0-9]{0,53}[a-z0-9])?$')",
       [](const Json& self) {
         return matches(text_at(self, {"metadata", "name"}), "^[a-z]([-a-z0-9]{0,53}[a-z0-9])?$");
       }},
      {"!self.metadata.name.endsWith('-gateway')",
       [](const Json& self) { return !text_at(self, {"metadata", "name"}).ends_with("-gateway"); }},
      {"self.gateway.enabled || self.jobs.all(j, !has(j.autoscaling) || "
       "j.autoscaling.metrics.all(m, !has(m.external)))",
       [](const Json& self) {
         return flag_at(self, {"gateway", "enabled"}) ||
                !any_of(items_at(self, {"jobs"}),
                        [](const Json& job) { return uses_external(at(job, {"autoscaling"})); });
       }},
      {"!has(self.runPolicy) || self.jobs.exists(j, j.runtime == 'Custom')",
       [](const Json& self) {
         return !self.contains("runPolicy") || any_of(items_at(self, {"jobs"}), is_custom);
       }},
      {"has(self.runPolicy) || self.jobs.all(j, !has(j.restartPolicy))",
       [](const Json& self) {
         return self.contains("runPolicy") || all_of(items_at(self, {"jobs"}), [](const Json& job) {
                  return !job.contains("restartPolicy");
                });
       }},
      {"!has(self.federation) || !has(self.tls) || !has(self.tls.enabled) || self.tls.enabled",
       [](const Json& self) {
         return !self.contains("federation") || flag_at(self, {"tls", "enabled"}, true);
       }},
      {"!has(self.federation) || self.gateway.enabled",
       [](const Json& self) {
         return !self.contains("federation") || flag_at(self, {"gateway", "enabled"});
       }},
      {"!has(self.enabled) || self.enabled || self.secretName == ''",
       [](const Json& self) {
         return flag_at(self, {"enabled"}, true) || is(self, "secretName", "");
       }},
      {"!has(self.rollout.maxSurge) || self.runtime == 'Native' || "
       "has(self.autoscaling) || has(self.elastic) && self.elastic",
       [](const Json& self) {
         return at(self, {"rollout", "maxSurge"}).is_null() || !is_custom(self) ||
                self.contains("autoscaling") || flag_at(self, {"elastic"});
       }},
      {"self.podGroup == 'Volcano' || !has(self.queue)",
       [](const Json& self) { return is(self, "podGroup", "Volcano") || !self.contains("queue"); }},
      {"self.podGroup == 'SchedulerPlugins' || !has(self.scheduleTimeoutSeconds)",
       [](const Json& self) {
         return !is(self, "podGroup", "Volcano") || !self.contains("scheduleTimeoutSeconds");
       }},
      {"self != 9090", [](const Json& self) { return int_at(self, {}) != 9090; }},
      {"self.map(j, has(j.replicas) ? j.replicas : "
       "has(j.autoscaling) ? j.autoscaling.maxReplicas : 1).sum() <= 4000",
       [](const Json& self) {
         int tasks = 0;
         for (const auto& job : items_at(self, {})) {
           const int most = int_at(job, {"autoscaling", "maxReplicas"}).value_or(1);
           tasks += int_at(job, {"replicas"}).value_or(most);
         }
         return tasks <= 4000;
       }},
      {"!has(self.replicas) || !has(self.autoscaling)",
       [](const Json& self) {
         return !self.contains("replicas") || !self.contains("autoscaling");
       }},
      {"self.name != 'ps' || !has(self.autoscaling)",
       [](const Json& self) {
         return !is(self, "name", topology::ps_job) || !self.contains("autoscaling");
       }},
      {"self.runtime == 'Custom' || !has(self.autoscaling) || "
       "self.autoscaling.metrics.all(m, !has(m.pods) || "
       "m.pods.metric.name in ['inflight_requests', 'requests_per_second'])",
       [](const Json& self) {
         return is_custom(self) ||
                all_of(items_at(self, {"autoscaling", "metrics"}), [](const Json& metric) {
                  const auto name = text_at(metric, {"pods", "metric", "name"});
                  return name.empty() || name == "inflight_requests" ||
                         name == "requests_per_second";
                });
       }},
      {"self.runtime == 'Native' || has(self.template)",
       [](const Json& self) { return !is_custom(self) || self.contains("template"); }},
      {"self.runtime == 'Custom' || !has(self.restartPolicy)",
       [](const Json& self) { return is_custom(self) || !self.contains("restartPolicy"); }},
      {"self.runtime == 'Custom' || !has(self.port)",
       [](const Json& self) { return is_custom(self) || !self.contains("port"); }},
      {"!has(self.elastic) || self.elastic || self.runtime == 'Custom' && !has(self.autoscaling)",
       [](const Json& self) {
         return flag_at(self, {"elastic"}, true) ||
                (is_custom(self) && !self.contains("autoscaling"));
       }},
      {"!(self in ['gateway', 'client', 'localhost'])",
       [](const Json& self) {
         return !matches(text_at(self, {}), "^(gateway|client|localhost)$");
       }},
      {"!has(self.minReadySeconds) || self.progressDeadlineSeconds > self.minReadySeconds",
       [](const Json& self) {
         return int_at(self, {"progressDeadlineSeconds"}) > int_at(self, {"minReadySeconds"});
       }},
      {"self.maxReplicas >= self.minReplicas",
       [](const Json& self) {
         return int_at(self, {"maxReplicas"}) >= int_at(self, {"minReplicas"});
       }},
      {"self.minReplicas > 0 || self.metrics.exists(m, has(m.external))",
       [](const Json& self) { return int_at(self, {"minReplicas"}) > 0 || uses_external(self); }},
      {"self.minReplicas > 0 || self.behavior.scaleUp.selectPolicy == 'Max' && "
       "self.behavior.scaleUp.policies.exists(p, p.type == 'Pods') || "
       "self.behavior.scaleUp.selectPolicy == 'Min' && "
       "self.behavior.scaleUp.policies.all(p, p.type == 'Pods')",
       [](const Json& self) {
         const auto& up = at(self, {"behavior", "scaleUp"});
         const auto& policies = items_at(up, {"policies"});
         return int_at(self, {"minReplicas"}) > 0 ||
                (is(up, "selectPolicy", "Max") && any_of(policies, is_pods_policy)) ||
                (is(up, "selectPolicy", "Min") && all_of(policies, is_pods_policy));
       }},
      {"has(self.resource) == (self.type == 'Resource') && has(self.pods) == (self.type == 'Pods') "
       "&& has(self.external) == (self.type == 'External')",
       [](const Json& self) {
         return set_by_type(self, "resource", "Resource") && set_by_type(self, "pods", "Pods") &&
                set_by_type(self, "external", "External");
       }},
      {"has(self.averageUtilization) == (self.type == 'Utilization') && "
       "has(dyn(self).averageValue) == (self.type == 'AverageValue')",
       [](const Json& self) {
         return set_by_type(self, "averageUtilization", "Utilization") &&
                set_by_type(self, "averageValue", "AverageValue");
       }},
      {"has(dyn(self).value) == (self.type == 'Value') && "
       "has(dyn(self).averageValue) == (self.type == 'AverageValue')",
       [](const Json& self) {
         return set_by_type(self, "value", "Value") &&
                set_by_type(self, "averageValue", "AverageValue");
       }},
  };
  return all;
}

}  // namespace

Rule find_rule(const std::string& text) {
  const auto found = rules().find(text);
  return found == rules().end() ? nullptr : found->second;
}

bool matches(const std::string& text, const std::string& pattern) {
  static std::map<std::string, RE2> compiled;
  return RE2::PartialMatch(text, compiled.try_emplace(pattern, pattern).first->second);
}

}  // namespace tensor::cli
