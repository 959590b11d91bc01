#include "domain/api/cluster.hpp"

#include "domain/api/fields.hpp"
#include "domain/topology/names.hpp"
#include "lib/support/hash.hpp"
#include "lib/support/text.hpp"

namespace tensor::api {
namespace {

Metric parse_metric(const Json& json) {
  Metric metric;
  metric.source = enum_at<MetricSource>(json, {"type"}, {"Resource", "Pods", "External"});
  const auto& body = at(json, {metric.source == MetricSource::Resource ? "resource"
                               : metric.source == MetricSource::Pods   ? "pods"
                                                                       : "external"});
  metric.name = text_at(body, {"name"}, text_at(body, {"metric", "name"}));
  const auto& target = at(body, {"target"});
  metric.type = enum_at<TargetType>(target, {"type"}, {"Utilization", "AverageValue", "Value"});
  const char* field = metric.type == TargetType::Value ? "value" : "averageValue";
  metric.target = metric.type == TargetType::Utilization
                      ? int_at(target, {"averageUtilization"}).value_or(0)
                      : read_quantity(at(target, {field})).value_or(0);
  return metric;
}

void read_rules(const Json& json, ScalingRules& rules) {
  rules.window = seconds_at(json, {"stabilizationWindowSeconds"}).value_or(rules.window);
  rules.select = enum_at<SelectPolicy>(json, {"selectPolicy"}, {"Max", "Min", "Disabled"});
  if (const auto tolerance = read_quantity(at(json, {"tolerance"}))) {
    rules.tolerance = static_cast<double>(*tolerance) / 1000;
  }
  const auto& policies = items_at(json, {"policies"});
  if (!policies.empty()) rules.policies.clear();
  for (const auto& policy : policies) {
    rules.policies.push_back({enum_at<PolicyType>(policy, {"type"}, {"Pods", "Percent"}),
                              int_at(policy, {"value"}).value_or(0),
                              seconds_at(policy, {"periodSeconds"}).value_or(Seconds(0))});
  }
}

void read_amount(const Json& json, IntOrPercent& amount) {
  if (const auto count = int_at(json, {})) {
    amount = {*count, false};
  } else if (const auto text = text_at(json, {}); text.ends_with('%')) {
    amount = {static_cast<int>(parse_integer(text.substr(0, text.size() - 1)).value_or(0)), true};
  }
}

Scheduling parse_scheduling(const Json& json) {
  return {enum_at<PodGroupKind>(json, {"podGroup"}, {"Volcano", "SchedulerPlugins"}),
          text_at(json, {"schedulerName"}),
          text_at(json, {"queue"}),
          text_at(json, {"priorityClassName"}),
          int_at(json, {"minAvailable"}),
          dump(members_at(json, {"minResources"})),
          int_at(json, {"scheduleTimeoutSeconds"})};
}

Rollout parse_rollout(const Json& json, const std::string& job) {
  Rollout rollout;
  rollout.on_delete =
      text_at(json, {"type"}, job == topology::ps_job ? "OnDelete" : "") == "OnDelete";
  read_amount(at(json, {"maxUnavailable"}), rollout.max_unavailable);
  read_amount(at(json, {"maxSurge"}), rollout.max_surge);
  rollout.partition = int_at(json, {"partition"}).value_or(rollout.partition);
  rollout.min_ready = seconds_at(json, {"minReadySeconds"}).value_or(rollout.min_ready);
  rollout.progress_deadline =
      seconds_at(json, {"progressDeadlineSeconds"}).value_or(rollout.progress_deadline);
  rollout.auto_rollback = flag_at(json, {"autoRollback"}, rollout.auto_rollback);
  rollout.history_limit = int_at(json, {"revisionHistoryLimit"}).value_or(rollout.history_limit);
  return rollout;
}

Job parse_job(const Json& json, const Json& spec) {
  Job job;
  job.name = text_at(json, {"name"});
  job.runtime = enum_at<Runtime>(json, {"runtime"}, {"Native", "Custom"});
  job.replicas = int_at(json, {"replicas"});
  if (const auto& autoscaling = at(json, {"autoscaling"}); autoscaling.is_object()) {
    job.autoscaling = parse_autoscaling(autoscaling);
  }
  job.elastic = job.runtime == Runtime::Native || job.autoscaling || flag_at(json, {"elastic"});
  job.restart_policy =
      enum_at<RestartPolicy>(json, {"restartPolicy"}, {"OnFailure", "Always", "Never", "ExitCode"});
  job.drain = seconds_at(json, {"drainSeconds"}).value_or(job.drain);
  job.force_delete_after = seconds_at(json, {"forceDeleteAfterSeconds"});
  Json pod_template = members_at(json, {"template"});
  const auto restarted_at = text_at(spec, {"restartedAt", job.name});
  if (!restarted_at.empty()) {
    pod_template.merge_patch(
        {{"metadata", {{"annotations", {{job_restart_annotation, restarted_at}}}}}});
  }
  job.pod_template = dump(pod_template);
  job.port = int_at(json, {"port"});
  job.rollout = parse_rollout(at(json, {"rollout"}), job.name);
  job.disruption_budget = flag_at(json, {"disruptionBudget", "enabled"}, job.disruption_budget);
  job.hash =
      short_hash(dump(json) + (flag_at(spec, {"suspend"}) ? "suspended" : "") + restarted_at);
  return job;
}

RunPolicy parse_run_policy(const Json& json) {
  return {.all_workers = text_at(json, {"successPolicy"}) == "AllWorkers",
          .backoff_limit = int_at(json, {"backoffLimit"}).value_or(RunPolicy().backoff_limit),
          .active_deadline = seconds_at(json, {"activeDeadlineSeconds"}),
          .clean = enum_at<CleanPodPolicy>(json, {"cleanPodPolicy"}, {"Running", "All", "None"}),
          .ttl = seconds_at(json, {"ttlSecondsAfterFinished"}),
          .wait_for_evaluator = flag_at(json, {"waitForEvaluator"})};
}

Tls parse_tls(const Json& spec, bool has_native_job) {
  const auto secret = text_at(spec, {"tls", "secretName"});
  const bool is_needed = !secret.empty() || at(spec, {"federation"}).is_object();
  if (is_needed || at(spec, {"tls", "enabled"}).is_boolean()) {
    return {flag_at(spec, {"tls", "enabled"}, true), secret};
  }
  return {.enabled = has_native_job, .source = Tls::Source::Default};
}

ClusterSpec parse_spec(const Json& json) {
  ClusterSpec spec;
  spec.port = int_at(json, {"port"}).value_or(spec.port);
  spec.suspend = flag_at(json, {"suspend"});
  for (const auto& job : items_at(json, {"jobs"})) spec.jobs.push_back(parse_job(job, json));
  if (const auto& run = at(json, {"runPolicy"}); run.is_object()) spec.run = parse_run_policy(run);
  auto& gateway = spec.gateway;
  gateway.enabled = flag_at(json, {"gateway", "enabled"}, gateway.enabled);
  gateway.max_connections =
      int_at(json, {"gateway", "maxConnections"}).value_or(gateway.max_connections);
  gateway.queue_length_limit =
      int_at(json, {"gateway", "queueLengthLimit"}).value_or(gateway.queue_length_limit);
  gateway.pod_template = dump(members_at(json, {"gateway", "template"}));
  spec.network_policy = flag_at(json, {"networkPolicy", "enabled"}, spec.network_policy);
  spec.allow_from = dump(items_at(json, {"networkPolicy", "allowFrom"}));
  spec.tls = parse_tls(json, spec.has(Runtime::Native));
  if (const auto& part = at(json, {"federation"}); part.is_object() && spec.tls.enabled) {
    spec.federation = {text_at(part, {"name"}), text_at(part, {"address"}),
                       text_at(part, {"serviceType"}), flag_at(part, {"overflow"})};
  }
  if (const auto& part = at(json, {"scheduling"}); part.is_object()) {
    spec.scheduling = parse_scheduling(part);
  }
  return spec;
}

ClusterStatus parse_status(const Json& json) {
  ClusterStatus status{.observed_generation = int_at(json, {"observedGeneration"}).value_or(0),
                       .start_time = time_at(json, {"startTime"}),
                       .completion_time = time_at(json, {"completionTime"}),
                       .failures = int_at(json, {"failures"}).value_or(0),
                       .sites = parse_sites(at(json, {"sites"})),
                       .conditions = parse_conditions(
                           json, {condition::ready, condition::progressing, condition::degraded,
                                  condition::succeeded, condition::failed, condition::federated,
                                  condition::encrypted})};
  for (const auto& job : items_at(json, {"jobs"})) {
    status.jobs.push_back({text_at(job, {"name"}), int_at(job, {"replicas"}).value_or(0),
                           int_at(job, {"readyReplicas"}).value_or(0)});
  }
  return status;
}

}  // namespace

Autoscaling parse_autoscaling(const Json& json) {
  Autoscaling autoscaling;
  autoscaling.min_replicas = int_at(json, {"minReplicas"}).value_or(autoscaling.min_replicas);
  autoscaling.max_replicas = int_at(json, {"maxReplicas"}).value_or(autoscaling.min_replicas);
  const auto& metrics = items_at(json, {"metrics"});
  if (!metrics.empty()) autoscaling.metrics.clear();
  for (const auto& metric : metrics) autoscaling.metrics.push_back(parse_metric(metric));
  read_rules(at(json, {"behavior", "scaleUp"}), autoscaling.up);
  read_rules(at(json, {"behavior", "scaleDown"}), autoscaling.down);
  return autoscaling;
}

int Rollout::allowed_down(int replicas, int extra) const {
  const auto [value, percent] = max_unavailable;
  return std::max(extra > 0 ? 0 : 1,
                  percent ? static_cast<int>(std::int64_t{replicas} * value / 100) : value);
}

int Rollout::allowed_extra(int replicas) const {
  const auto [value, percent] = max_surge;
  if (on_delete) return 0;
  return std::min(replicas, percent ? (replicas * value + 99) / 100 : value);
}

int Job::initial_size() const {
  return replicas.value_or(autoscaling ? autoscaling->min_replicas : 1);
}

int Job::reserved_size() const {
  return replicas.value_or(autoscaling ? autoscaling->max_replicas : 1);
}

const Job* ClusterSpec::job(const std::string& name) const {
  const auto found = std::ranges::find(jobs, name, &Job::name);
  return found == jobs.end() ? nullptr : &*found;
}

bool ClusterSpec::has(Runtime runtime) const {
  return std::ranges::find(jobs, runtime, &Job::runtime) != jobs.end();
}

Cluster parse_cluster(const Json& object) {
  Cluster cluster{kube::parse_meta(object), parse_spec(at(object, {"spec"})),
                  parse_status(at(object, {"status"}))};
  cluster.spec.gateway.restarted_at =
      text_at(object, {"metadata", "annotations", restart_annotation});
  cluster.spec.queue = text_at(object, {"metadata", "labels", queue_label});
  cluster.spec.queue_priority = text_at(object, {"metadata", "labels", queue_priority_label});
  if (const auto* recorded = find(cluster.status.conditions, condition::encrypted);
      recorded != nullptr && cluster.spec.tls.source == Tls::Source::Default) {
    cluster.spec.tls = {.enabled = recorded->holds, .source = Tls::Source::Status};
  }
  return cluster;
}

std::vector<SiteStatus> parse_sites(const Json& list) {
  std::vector<SiteStatus> sites;
  for (const auto& site : items_at(list, {})) {
    sites.push_back({text_at(site, {"name"}), text_at(site, {"address"}),
                     flag_at(site, {"connected"}), int_at(site, {"readyTasks"}).value_or(0),
                     text_at(site, {"message"})});
  }
  return sites;
}

Json sites_json(const std::vector<SiteStatus>& sites) {
  auto list = Json::array();
  for (const auto& site : sites) {
    list.push_back(
        {{"name", site.name}, {"connected", site.connected}, {"readyTasks", site.ready}});
    set_if_any(list.back(), "address", site.address);
    set_if_any(list.back(), "message", site.message);
  }
  return list;
}

Json status_json(const ClusterStatus& status) {
  Json json = {{"observedGeneration", status.observed_generation},
               {"summary", summarize(status.conditions)},
               {"conditions", conditions_json(status.conditions)}};
  JobStatus total;
  for (const auto& job : status.jobs) {
    json["jobs"].push_back(
        {{"name", job.name}, {"replicas", job.replicas}, {"readyReplicas", job.ready}});
    total.replicas += job.replicas;
    total.ready += job.ready;
  }
  json["tasks"] = std::to_string(total.ready) + "/" + std::to_string(total.replicas);
  set_if_any(json, "startTime", status.start_time);
  set_if_any(json, "completionTime", status.completion_time);
  if (status.failures > 0) json["failures"] = status.failures;
  if (!status.sites.empty()) json["sites"] = sites_json(status.sites);
  return json;
}

}  // namespace tensor::api
