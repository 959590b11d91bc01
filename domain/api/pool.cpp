#include "domain/api/pool.hpp"

#include "domain/api/fields.hpp"

namespace tensor::api {
namespace {

int count_at(const Json& json, JsonPath path) { return int_at(json, path).value_or(0); }

RunState parse_run(const Json& json) {
  RunState run{.failures = count_at(json, {"failures"}), .group = text_at(json, {"group"})};
  for (const auto& index : items_at(json, {"succeeded"})) run.succeeded.insert(count_at(index, {}));
  for (const auto& uid : items_at(json, {"countedPods"})) run.counted_pods.insert(text_at(uid, {}));
  if (const auto& last = at(json, {"lastFailure"}); last.is_object()) {
    run.last_failure = {count_at(last, {"index"}), count_at(last, {"exitCode"}),
                        text_at(last, {"message"}), time_at(last, {"time"}).value_or(Time()),
                        flag_at(last, {"fatal"})};
  }
  return run;
}

Json run_json(const RunState& run) {
  Json json = {
      {"succeeded", run.succeeded}, {"failures", run.failures}, {"countedPods", run.counted_pods}};
  if (!run.group.empty()) json["group"] = run.group;
  if (const auto& last = run.last_failure) {
    json["lastFailure"] = {{"index", last->index},
                           {"exitCode", last->exit_code},
                           {"message", last->message},
                           {"time", format_time(last->time)},
                           {"fatal", last->fatal}};
  }
  return json;
}

PoolStatus parse_status(const Json& json) {
  return {.observed_generation = count_at(json, {"observedGeneration"}),
          .desired = count_at(json, {"desiredReplicas"}),
          .replicas = count_at(json, {"replicas"}),
          .ready = count_at(json, {"readyReplicas"}),
          .updated = count_at(json, {"updatedReplicas"}),
          .draining = count_at(json, {"drainingReplicas"}),
          .selector = text_at(json, {"selector"}),
          .worker_image = text_at(json, {"workerImage"}),
          .newer_worker_image = text_at(json, {"newerWorkerImage"}),
          .rollout = {text_at(json, {"currentRevision"}), text_at(json, {"updateRevision"}),
                      time_at(json, {"rollout", "waitingSince"}),
                      count_at(json, {"rollout", "availableBefore"}),
                      text_at(json, {"rollout", "failure"})},
          .group = {count_at(json, {"group", "restarts"}), text_at(json, {"group", "formed"})},
          .run = parse_run(at(json, {"run"})),
          .conditions = parse_conditions(
              json, {condition::ready, condition::progressing, condition::degraded})};
}

AutoscalerStatus parse_autoscaler(const Json& status) {
  const auto& json = at(status, {"autoscaling"});
  AutoscalerStatus parsed{
      .min_replicas = count_at(json, {"minReplicas"}),
      .max_replicas = count_at(json, {"maxReplicas"}),
      .wanted = count_at(json, {"wantedReplicas"}),
      .explanation = text_at(json, {"explanation"}),
      .held_until = time_at(json, {"heldUntil"}),
      .conditions = parse_conditions(status, {condition::able_to_scale, condition::scaling_active,
                                              condition::scaling_limited}),
      .waking = flag_at(json, {"waking"})};
  for (const auto& reading : items_at(json, {"readings"})) {
    parsed.readings.push_back(
        {text_at(reading, {"name"}), text_at(reading, {"value"}), text_at(reading, {"target"})});
  }
  for (const auto& event : items_at(json, {"scaleEvents"})) {
    parsed.events.push_back({time_at(event, {"time"}).value_or(Time()), count_at(event, {"from"}),
                             count_at(event, {"to"}), text_at(event, {"reason"}),
                             flag_at(event, {"pending"})});
  }
  return parsed;
}

}  // namespace

Pool parse_pool(const Json& object) {
  const auto& spec = at(object, {"spec"});
  return {kube::parse_meta(object),
          {text_at(spec, {"cluster"}), text_at(spec, {"job"}), count_at(spec, {"replicas"}),
           int_at(spec, {"pinnedReplicas"}), Seconds(count_at(spec, {"drainSeconds"})),
           text_at(spec, {"jobHash"}), seconds_at(spec, {"forceDeleteAfterSeconds"})},
          parse_status(at(object, {"status"})),
          parse_autoscaler(at(object, {"status"}))};
}

Json spec_json(const PoolSpec& spec) {
  Json json = {{"cluster", spec.cluster},
               {"job", spec.job},
               {"replicas", spec.replicas},
               {"drainSeconds", spec.drain.count()},
               {"jobHash", spec.job_hash}};
  if (spec.pinned_replicas) json["pinnedReplicas"] = *spec.pinned_replicas;
  if (spec.force_delete_after) json["forceDeleteAfterSeconds"] = spec.force_delete_after->count();
  return json;
}

Json status_json(const PoolStatus& status) {
  Json json = {{"observedGeneration", status.observed_generation},
               {"summary", summarize(status.conditions)},
               {"selector", status.selector},
               {"desiredReplicas", status.desired},
               {"replicas", status.replicas},
               {"readyReplicas", status.ready},
               {"updatedReplicas", status.updated},
               {"drainingReplicas", status.draining},
               {"conditions", conditions_json(status.conditions)}};
  const auto& rollout = status.rollout;
  set_if_any(json, "currentRevision", rollout.current_revision);
  set_if_any(json, "updateRevision", rollout.update_revision);
  set_if_any(json, "workerImage", status.worker_image);
  set_if_any(json, "newerWorkerImage", status.newer_worker_image);
  if (rollout.waiting_since) {
    json["rollout"] = {{"waitingSince", format_time(*rollout.waiting_since)},
                       {"availableBefore", rollout.available_before}};
  }
  if (!rollout.failure.empty()) json["rollout"]["failure"] = rollout.failure;
  if (status.group != GroupState()) {
    json["group"] = {{"restarts", status.group.restarts}, {"formed", status.group.formed}};
  }
  if (status.run != RunState()) json["run"] = run_json(status.run);
  return json;
}

Json status_json(const AutoscalerStatus& status) {
  Json whole = {{"conditions", conditions_json(status.conditions)}};
  if (status.conditions.empty()) return whole;
  auto& json = whole["autoscaling"] = {{"minReplicas", status.min_replicas},
                                       {"maxReplicas", status.max_replicas},
                                       {"wantedReplicas", status.wanted},
                                       {"explanation", status.explanation}};
  if (status.waking) json["waking"] = true;
  set_if_any(json, "heldUntil", status.held_until);
  for (const auto& reading : status.readings) {
    json["readings"].push_back(
        {{"name", reading.name}, {"value", reading.value}, {"target", reading.target}});
  }
  for (const auto& event : status.events) {
    Json entry = {{"time", format_micro_time(event.time)}, {"from", event.from}, {"to", event.to}};
    if (event.pending) entry["pending"] = true;
    set_if_any(entry, "reason", event.reason);
    json["scaleEvents"].push_back(std::move(entry));
  }
  return whole;
}

}  // namespace tensor::api
