// The `rollout` command waits for, lists and undoes changes of a job's template.

#include <algorithm>
#include <thread>

#include <fmt/format.h>

#include "cli/cluster/session.hpp"
#include "cli/manifest/manifest.hpp"
#include "cli/output.hpp"
#include "domain/view/revision.hpp"

namespace tensor::cli {
namespace {

// Returns the job that is named, or else all of them.
std::vector<const api::Job*> jobs_of(const Observed& seen, const std::string& name) {
  if (!name.empty()) return {&choose_job(seen.cluster(), name)};
  std::vector<const api::Job*> jobs;
  for (const auto& job : seen.cluster().spec.jobs) jobs.push_back(&job);
  return jobs;
}

struct Progress {
  bool done = false;
  std::string message;
};

// Returns how far a job's rollout has got, or throws InputError if it has failed.
Progress progress_of(const Observed& seen, const api::Job& job) {
  const auto* pool = seen.view.settled_pool(job);
  const auto* going =
      pool == nullptr ? nullptr : api::find(pool->status.conditions, condition::progressing);
  if (going == nullptr) return {false, "waiting for the operator"};
  const auto& status = pool->status;
  const auto* degraded = api::find(status.conditions, condition::degraded);
  for (const char* reason :
       {reason::rolled_back, reason::invalid_template, reason::progress_deadline_exceeded}) {
    if (degraded == nullptr || degraded->reason != reason) continue;
    throw InputError(fmt::format("job {}: {}: {}", job.name, reason, degraded->message));
  }
  if (!seen.view.active())
    return {true, seen.cluster().finished() ? "the run has ended" : "suspended"};
  if (!going->holds && going->reason == reason::complete) {
    return {true, "rolled out revision " + status.rollout.update_revision};
  }
  return {!going->holds,
          fmt::format("{} of {} updated; {}", status.updated, status.desired, going->message)};
}

// Returns the pool's revisions, oldest first.
std::vector<Revision> revisions_of(const Json::array_t& objects, const api::Pool& pool) {
  std::vector<Revision> revisions;
  for (const auto& object : objects) {
    auto revision = parse_revision(object);
    if (revision.meta.owner_uid == pool.meta.uid) revisions.push_back(std::move(revision));
  }
  std::ranges::sort(revisions, {}, &Revision::number);
  return revisions;
}

bool is_in_spec(const Revision& revision, const api::Job& job) {
  return revision.spec.runtime == job.runtime &&
         parse_json(revision.spec.pod_template) == parse_json(job.pod_template);
}

std::string role_of(const Revision& revision, const api::RolloutState& state) {
  if (revision.hash == state.current_revision) return "current";
  if (revision.hash != state.update_revision) return "";
  return state.failure.empty() ? "new" : "failed";
}

// Picks the last revision that worked, if the spec has left it, or else the one before the spec's.
const Revision& undo_target(const std::vector<Revision>& revisions, const api::Job& job,
                            const api::RolloutState& state, std::optional<int> number) {
  const Revision* target = nullptr;
  for (const auto& revision : revisions) {
    if (number ? revision.number != number : is_in_spec(revision, job)) continue;
    target = &revision;
    if (revision.hash == state.current_revision) break;
  }
  if (target != nullptr) return *target;
  throw InputError(number ? fmt::format("the job {} has no revision {}; see `rollout history`",
                                        job.name, *number)
                          : "the job " + job.name + " has no earlier revision");
}

// Takes what came from spec.restartedAt back out of a revision's template. Returns it, or null.
Json take_restart_stamp(Json& pod) {
  auto stamp = at(pod, {"metadata", "annotations", api::job_restart_annotation});
  if (stamp.is_null()) return stamp;
  auto& metadata = pod["metadata"];
  metadata["annotations"].erase(api::job_restart_annotation);
  if (metadata["annotations"].empty()) metadata.erase("annotations");
  if (metadata.empty()) pod.erase("metadata");
  return stamp;
}

}  // namespace

void rollout_status(const Options& options) {
  Session session(options);
  const auto timeout = options.rollout.timeout;
  const auto deadline = Monotonic::now() + timeout;
  std::map<std::string, std::string> said;
  for (;; std::this_thread::sleep_for(Duration(500))) {
    const auto seen = session.observe();
    bool done = true;
    for (const auto* job : jobs_of(seen, options.job)) {
      const auto progress = progress_of(seen, *job);
      done &= progress.done;
      if (std::exchange(said[job->name], progress.message) == progress.message) continue;
      say("job " + job->name + ": " + progress.message);
    }
    if (done || !options.rollout.wait) return;
    if (timeout > Duration(0) && Monotonic::now() >= deadline) {
      throw InputError("the rollout has not ended within " + format_span(timeout));
    }
  }
}

void rollout_history(const Options& options) {
  Session session(options);
  const auto seen = session.observe();
  const auto objects = session.list(kube::revisions);
  auto entries = Json::array();
  std::vector<Row> rows{{{"JOB"}, {"REVISION"}, {"HASH"}, {"AGE"}, {"STATE"}, {"IMAGE"}}};
  for (const auto* job : jobs_of(seen, options.job)) {
    const auto& pool = seen.pool(*job);
    for (const auto& revision : revisions_of(objects, pool)) {
      const auto role = role_of(revision, pool.status.rollout);
      auto entry = revision.spec.json();
      rows.push_back(
          {{job->name},
           {std::to_string(revision.number)},
           {revision.hash},
           {format_span(wall_time() - revision.meta.created)},
           {role, role == "failed" ? Tone::Bad : Tone::Plain},
           {text_at(task_container(entry["template"]), {"image"}, revision.spec.worker_image)}});
      entry.update({{"job", job->name},
                    {"revision", revision.number},
                    {"hash", revision.hash},
                    {"state", role},
                    {"created", format_time(revision.meta.created)}});
      entries.push_back(std::move(entry));
    }
  }
  print(options.output == "json"   ? to_json(entries)
        : options.output == "yaml" ? to_yaml(entries)
                                   : table(rows, wants_colour()));
}

void rollout_undo(const Options& options) {
  Session session(options);
  const auto seen = session.observe();
  const auto& job = choose_job(seen.cluster(), options.job);
  const auto& pool = seen.pool(job);
  const auto revisions = revisions_of(session.list(kube::revisions), pool);
  const auto& target =
      undo_target(revisions, job, pool.status.rollout, options.rollout.to_revision);
  if (is_in_spec(target, job)) {
    return say(
        fmt::format("job {} already has the template of revision {}", job.name, target.number));
  }
  const auto& [runtime, pod_template, image] = target.spec;
  auto pod = parse_json(pod_template);
  const auto pointer = seen.pointer(job);
  std::map<std::string, Json> changes{{pointer + "/runtime", api::to_string(runtime)}};
  Json stamps = members_at(seen.object, {"spec", "restartedAt"});
  stamps.merge_patch({{job.name, take_restart_stamp(pod)}});
  if (!stamps.empty() || at(seen.object, {"spec"}).contains("restartedAt")) {
    changes["/spec/restartedAt"] = stamps;
  }
  if (!pod.empty() || seen.object.contains(Json::json_pointer(pointer + "/template"))) {
    changes[pointer + "/template"] = pod.empty() ? Json() : pod;
  }
  session.edit(seen, changes);
  say(fmt::format("job {} is returning to revision {}", job.name, target.number));
  const auto& newer = pool.status.newer_worker_image;
  if (const auto& next = newer.empty() ? pool.status.worker_image : newer;
      !image.empty() && !next.empty() && image != next) {
    tell("note", fmt::format("it gets the default image {}; to have {}, name it in the template",
                             next, image));
  }
  if (job.rollout.on_delete)
    tell("note", "its rollout.type is OnDelete: pods change as you delete them");
}

}  // namespace tensor::cli
