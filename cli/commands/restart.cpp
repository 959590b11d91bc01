// The `restart` command replaces a job's pods or the gateway's.

#include <thread>

#include <fmt/format.h>

#include "cli/cluster/session.hpp"
#include "cli/manifest/manifest.hpp"
#include "cli/output.hpp"

namespace tensor::cli {
namespace {

constexpr Seconds operator_timeout{60};

// Deletes an OnDelete job's pods, as the operator will not, once the new revision exists.
void replace_pods(Session& session, const std::string& job_name) {
  const auto deadline = Monotonic::now() + operator_timeout;
  auto seen = session.observe();
  while (seen.view.settled_pool(choose_job(seen.cluster(), job_name)) == nullptr) {
    if (Monotonic::now() > deadline) {
      throw InputError("the operator has not taken the restart up, so no pod was deleted");
    }
    std::this_thread::sleep_for(Duration(200));
    seen = session.observe();
  }
  const auto& job = choose_job(seen.cluster(), job_name);
  const auto& status = seen.pool(job).status;
  if (const auto* degraded = api::find(status.conditions, condition::degraded);
      degraded != nullptr &&
      (degraded->reason == reason::invalid_template || degraded->reason == reason::refused)) {
    throw InputError("no pod was deleted, because none could be made: " + degraded->message);
  }
  session.add_pods(seen);
  for (const auto& pod : seen.view.jobs.at(job_name).pods) {
    if (pod->revision == status.rollout.update_revision || pod->index < job.rollout.partition)
      continue;
    session.client.remove(kube::pods.path(pod->meta.key), pod->meta.uid);
  }
}

void restart_gateway(Session& session, const Observed& seen, const std::string& stamp) {
  if (!seen.cluster().runs_gateway()) throw InputError(session.key.name + " has no gateway");
  Json patch;
  patch["metadata"]["annotations"][api::restart_annotation] = stamp;
  session.client.merge_patch(api::clusters.path(session.key), patch);
  say("the gateway is restarting");
}

}  // namespace

void restart(const Options& options) {
  Session session(options);
  const auto seen = session.observe_unfinished();
  const auto stamp = format_micro_time(wall_time());
  if (options.job == "gateway") return restart_gateway(session, seen, stamp);
  const auto* named = options.job.empty() ? nullptr : &choose_job(seen.cluster(), options.job);

  std::vector<const api::Job*> jobs;
  Json stamps = members_at(seen.object, {"spec", "restartedAt"});
  for (const auto& job : seen.cluster().spec.jobs) {
    if (named == nullptr && job.rollout.on_delete) {
      tell("note",
           fmt::format("job {0} is left running, as its rollout.type is OnDelete; "
                       "`kubectl tensor restart {1} {0}` restarts it, and it loses its state",
                       job.name, session.key.name));
    } else if (named == nullptr || named == &job) {
      jobs.push_back(&job);
      stamps[job.name] = stamp;
    }
  }
  if (jobs.empty()) throw InputError("nothing was restarted; name a job");
  session.edit(seen, {{"/spec/restartedAt", stamps}});
  for (const auto* job : jobs) {
    if (job->rollout.on_delete) replace_pods(session, job->name);
    say("job " + job->name + " is restarting");
    if (const int partition = job->rollout.partition; partition > 0) {
      tell("note",
           fmt::format("rollout.partition keeps the tasks below {} as they are", partition));
    }
  }
}

}  // namespace tensor::cli
