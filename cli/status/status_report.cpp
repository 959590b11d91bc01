#include "cli/status/status_report.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "cli/output.hpp"
#include "cli/status/activity_report.hpp"
#include "lib/support/json.hpp"
#include "lib/support/text.hpp"

namespace tensor::cli {
namespace {

constexpr std::size_t tasks_shown = 20;

const char* state_of(const Pod& pod) {
  if (pod.exit) return pod.exit->code == 0 ? "Succeeded" : "Failed";
  if (pod.leaving()) return pod.meta.deletion ? "Stopping" : "Draining";
  if (pod.ready) return "Ready";
  if (pod.queued) return "Queued";
  return pod.failing ? "Failing" : "Starting";
}

Json task_report(const std::string& job, const Pod& pod, const Load& load) {
  Json task{{"name", topology::hostname({job, pod.index})},
            {"pod", pod.meta.key.name},
            {"state", state_of(pod)},
            {"revision", pod.revision},
            {"restarts", pod.restarts},
            {"node", pod.node},
            {"ip", pod.ip},
            {"message", pod.exit && pod.exit->code == 0 ? "" : pod.problem}};
  if (const auto found = load.tasks.find(pod.meta.uid); found != load.tasks.end()) {
    const auto& [cpu, memory, inflight, rate] = found->second;
    task["load"] = {{"cpu", std::round(cpu * 100) / 100},
                    {"memory", std::llround(memory)},
                    {"inflight_requests", std::llround(inflight)},
                    {"requests_per_second", std::round(rate * 10) / 10}};
  }
  return task;
}

Json job_report(const ClusterView& view, const api::Job& job, const Load& load, Time now) {
  Json report{{"name", job.name},
              {"runtime", api::to_string(job.runtime)},
              {"explanation", explain_size(view, job, now)},
              {"tasks", Json::array()}};
  const auto* pool = view.pool(job.name);
  const auto status = pool == nullptr ? api::PoolStatus() : pool->status;
  report.update({{"replicas", status.desired},
                 {"readyReplicas", status.ready},
                 {"updatedReplicas", status.updated},
                 {"currentRevision", status.rollout.current_revision},
                 {"updateRevision", status.rollout.update_revision}});
  if (load.pending.contains(job.name)) report["pendingTasks"] = load.pending.at(job.name);
  if (pool == nullptr) return report;
  if (!status.newer_worker_image.empty()) report["newerWorkerImage"] = status.newer_worker_image;
  if (job.autoscaling) report["autoscaling"] = at(status_json(pool->autoscaler), {"autoscaling"});
  for (const auto& pod : view.jobs.at(job.name).pods) {
    report["tasks"].push_back(task_report(job.name, *pod, load));
  }
  return report;
}

Tone tone_of(const std::string& state) {
  if (state == "Ready" || state == "Succeeded" || state == "Connected" || state == "Federated" ||
      state == "Encrypted")
    return Tone::Good;
  return state == "Failed" || state == "Failing" || state == "Degraded" ? Tone::Bad : Tone::Busy;
}

std::string number_at(const Json& json, JsonPath path) {
  const auto& value = at(json, path);
  return value.is_number() ? fmt::format("{}", value.get<double>()) : "";
}

// Leaves out the conditions that have nothing to say.
std::vector<Row> condition_rows(const Json& report) {
  std::vector<Row> rows;
  for (const auto& condition : items_at(report, {"conditions"})) {
    auto type = text_at(condition, {"type"});
    const auto reason = text_at(condition, {"reason"});
    const bool holds = text_at(condition, {"status"}) == "True";
    if (!holds && type == condition::ready && reason != reason::finished) {
      type = "Not ready";
    } else if (!holds && type == condition::progressing && reason != reason::complete) {
      type = "Waiting";
    } else if (!holds && type == condition::federated) {
      type = "Not federated";
    } else if (reason == reason::open) {
      type = "Not encrypted";
    } else if (!holds) {
      continue;
    }
    rows.push_back({{type, tone_of(type)}, {reason + ": " + text_at(condition, {"message"})}});
  }
  if (flag_at(report, {"stale"})) {
    rows.push_back({{"Waiting", Tone::Busy}, {"the operator has yet to see the latest change"}});
  }
  return rows;
}

std::vector<Row> job_rows(const Json& report) {
  std::vector<Row> rows{{{"JOB"}, {"READY"}, {"UPDATED"}, {"REVISION"}, {"PENDING"}, {"SIZE"}}};
  for (const auto& job : items_at(report, {"jobs"})) {
    const auto ready = number_at(job, {"readyReplicas"});
    const auto wanted = number_at(job, {"replicas"});
    const auto current = text_at(job, {"currentRevision"});
    const auto update = text_at(job, {"updateRevision"});
    rows.push_back({{text_at(job, {"name"})},
                    {ready + "/" + wanted, ready == wanted ? Tone::Good : Tone::Busy},
                    {number_at(job, {"updatedReplicas"})},
                    {current.empty() || current == update ? update : current + " -> " + update},
                    {number_at(job, {"pendingTasks"})},
                    {text_at(job, {"explanation"})}});
  }
  return rows;
}

std::vector<Row> site_rows(const Json& report) {
  std::vector<Row> rows{{{"SITE"}, {"STATE"}, {"READY"}, {"ADDRESS"}, {"MESSAGE"}}};
  for (const auto& site : api::parse_sites(at(report, {"sites"}))) {
    const char* state = site.connected ? "Connected" : "Missing";
    rows.push_back({{site.name + (rows.size() == 1 ? " (here)" : "")},
                    {state, tone_of(state)},
                    {std::to_string(site.ready)},
                    {site.address},
                    {site.message}});
  }
  return rows;
}

Row task_row(const Json& task, bool wide) {
  const auto state = text_at(task, {"state"});
  const auto& memory = at(task, {"load", "memory"});
  Row row{{text_at(task, {"name"})},
          {state, tone_of(state)},
          {text_at(task, {"revision"})},
          {number_at(task, {"restarts"})},
          {number_at(task, {"load", "cpu"})},
          {memory.is_null() ? "" : api::format_bytes(api::to_milli(memory.get<double>()))},
          {number_at(task, {"load", "inflight_requests"})},
          {number_at(task, {"load", "requests_per_second"})}};
  if (wide) row.insert(row.end(), {Cell{text_at(task, {"ip"})}, Cell{text_at(task, {"node"})}});
  row.push_back({text_at(task, {"message"})});
  return row;
}

}  // namespace

std::string explain_size(const ClusterView& view, const api::Job& job, Time now) {
  const auto* pool = view.pool(job.name);
  if (pool == nullptr) return "waiting for the operator to make its pool";
  const int asked = view.requested_size(job);
  if (view.cluster->finished()) return "the run has ended";
  if (view.cluster->spec.suspend) return fmt::format("suspended; resumes at {}", asked);
  if (const int fitting = view.sizes().at(job.name); fitting < asked) {
    return fmt::format("wants {}, held at {} by the limit of {} tasks", asked, fitting,
                       topology::max_tasks);
  }
  if (job.replicas) return fmt::format("pinned at {} by replicas", asked);
  if (!job.autoscaling) return fmt::format("stays at {} until it is scaled", asked);
  const auto& [sentence, until] =
      std::tie(pool->autoscaler.explanation, pool->autoscaler.held_until);
  if (sentence.empty()) return fmt::format("stays at {} until the first reading", asked);
  return until > now ? sentence + " for another " + format_span(*until - now) : sentence;
}

Json status_report(const ClusterView& view, const Load& load, Time now) {
  const auto& [meta, spec, status] = *view.cluster;
  Json report{{"name", meta.key.name},
              {"namespace", meta.key.ns},
              {"stale", status.observed_generation < meta.generation},
              {"conditions", api::conditions_json(status.conditions)}};
  for (const auto& job : spec.jobs) report["jobs"].push_back(job_report(view, job, load, now));
  if (spec.run) {
    report["run"] = {{"failures", status.failures}, {"backoffLimit", spec.run->backoff_limit}};
    if (status.start_time) {
      const auto span = status.completion_time.value_or(now) - *status.start_time;
      report["run"]["seconds"] = std::chrono::floor<Seconds>(span).count();
    }
  }
  if (!status.sites.empty()) report["sites"] = api::sites_json(status.sites);
  report["clients"] = parse_json(load.clients);
  report["runs"] = parse_json(load.runs);
  if (!load.failure.empty()) report["loadError"] = load.failure;
  return report;
}

std::string status_text(const Json& report, bool wide, bool colour) {
  auto top = condition_rows(report);
  top.insert(
      top.begin(),
      Row{{"Cluster"}, {text_at(report, {"name"}) + " in " + text_at(report, {"namespace"})}});
  if (const auto seconds = int_at(report, {"run", "seconds"})) {
    top.push_back({{"Run"},
                   {format_span(Seconds(*seconds)) + ", with " +
                    counted(int_at(report, {"run", "failures"}).value_or(0), "failure")}});
  }
  std::vector<Row> tasks{{{"TASK"},
                          {"STATE"},
                          {"REVISION"},
                          {"RESTARTS"},
                          {"CPU"},
                          {"MEMORY"},
                          {"INFLIGHT"},
                          {"REQ/S"},
                          {"MESSAGE"}}};
  if (wide) tasks[0].insert(tasks[0].end() - 1, {Cell{"IP"}, Cell{"NODE"}});
  std::string notes;
  const auto note = [&](const std::string& line) { notes += printable(line) + "\n"; };
  for (const auto& job : items_at(report, {"jobs"})) {
    const auto name = text_at(job, {"name"});
    auto shown = items_at(job, {"tasks"});
    if (!wide && shown.size() > tasks_shown) {
      std::ranges::stable_sort(shown, std::greater(),
                               [](const Json& task) { return tone_of(text_at(task, {"state"})); });
      note(fmt::format("{} has {} more; -o wide shows them", name, shown.size() - tasks_shown));
      shown.resize(tasks_shown);
    }
    for (const auto& task : shown) tasks.push_back(task_row(task, wide));
    if (const auto& events = items_at(job, {"autoscaling", "scaleEvents"}); !events.empty()) {
      const auto& last = events.back();
      note(fmt::format("{} last scaled from {} to {} at {}: {}", name, number_at(last, {"from"}),
                       number_at(last, {"to"}),
                       format_time(time_at(last, {"time"}).value_or(Time())),
                       text_at(last, {"reason"})));
    }
    if (const auto image = text_at(job, {"newerWorkerImage"}); !image.empty()) {
      note(fmt::format("{} moves to the image {} at its next restart", name, image));
    }
  }
  if (report.contains("loadError")) note("Live load is missing: " + text_at(report, {"loadError"}));
  return table(top, colour) + "\n" + table(job_rows(report), colour) +
         (tasks.size() > 1 ? "\n" + table(tasks, colour) : "") +
         (report.contains("sites") ? "\n" + table(site_rows(report), colour) : "") +
         activity_text(report, colour) + (notes.empty() ? "" : "\n" + notes);
}

}  // namespace tensor::cli
