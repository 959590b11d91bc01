#include "controllers/cluster/report.hpp"

#include <algorithm>

#include "controllers/common/pods_first.hpp"
#include "domain/view/gang.hpp"
#include "domain/view/run.hpp"
#include "lib/support/text.hpp"

namespace tensor::controllers {
namespace {

using api::Condition;

// Returns the first job's condition that has this type and status, reworded for the cluster.
std::optional<Condition> from_jobs(const ClusterView& view, const char* type, bool holds) {
  for (const auto& job : view.cluster->spec.jobs) {
    const auto* pool = view.settled_pool(job);
    const auto* found = pool == nullptr ? nullptr : api::find(pool->status.conditions, type);
    if (found != nullptr && found->holds == holds) {
      return Condition{type, holds, found->reason, "job " + job.name + ": " + found->message};
    }
  }
  return std::nullopt;
}

// Returns what the cluster itself, rather than a pool, is waiting for.
std::optional<Problem> own_wait(const ClusterView& view, const ChildrenStatus& children) {
  for (const auto& job : view.cluster->spec.jobs) {
    if (view.settled_pool(job) != nullptr) continue;
    return Problem{reason::reconciling, "waiting for the pool of the job " + job.name};
  }
  if (!children.gateway_ready) {
    return Problem{
        reason::gateway_not_ready,
        children.gateway_problem
            ? children.gateway_problem->message
            : "waiting for the Deployment " + topology::gateway_name(view.cluster->meta.key.name)};
  }
  return std::nullopt;
}

Condition ready(const ClusterView& view, const ChildrenStatus& children, bool finished) {
  if (finished) return {condition::ready, false, reason::finished, "the run has ended"};
  if (view.cluster->spec.suspend)
    return {condition::ready, false, reason::suspended, "spec.suspend is set"};
  if (!children.problems.empty()) {
    return {condition::ready, false, children.problems[0].reason, children.problems[0].message};
  }
  if (auto unready = from_jobs(view, condition::ready, false)) return *unready;
  if (const auto wait = own_wait(view, children))
    return {condition::ready, false, wait->reason, wait->message};
  return {condition::ready, true, reason::tasks_ready, "every job is ready"};
}

Condition progressing(const ClusterView& view, const ChildrenStatus& children) {
  if (auto busy = from_jobs(view, condition::progressing, true)) return *busy;
  if (const auto wait = own_wait(view, children)) {
    return {condition::progressing, true, wait->reason, wait->message};
  }
  for (const auto& [name, job] : view.jobs) {
    if (view.cluster->spec.job(name) == nullptr) {
      return {condition::progressing, true, reason::scaling_down,
              "waiting for the removed job " + name + " to go"};
    }
    const auto* held = api::find(job.pool->status.conditions, condition::progressing);
    if (held != nullptr && held->reason != reason::complete) {
      return {condition::progressing, false, held->reason, "job " + name + ": " + held->message};
    }
  }
  return {condition::progressing, false, reason::complete, "every task is up to date"};
}

Condition degraded(const ClusterView& view, const ChildrenStatus& children) {
  if (!children.problems.empty()) {
    return {condition::degraded, true, children.problems[0].reason, children.problems[0].message};
  }
  if (auto troubled = from_jobs(view, condition::degraded, true)) return *troubled;
  if (const auto& problem = children.gateway_problem) {
    return {condition::degraded, true, problem->reason, problem->message};
  }
  // A pool that has yet to report has not recovered by that alone.
  const auto& cluster = *view.cluster;
  const auto* before = api::find(cluster.status.conditions, condition::degraded);
  const bool all_reported = std::ranges::all_of(
      cluster.spec.jobs, [&](const auto& job) { return view.settled_pool(job) != nullptr; });
  if (!all_reported && before != nullptr && before->generation == cluster.meta.generation) {
    return *before;
  }
  return {condition::degraded, false, reason::healthy, ""};
}

// Computes Federated, which has no bearing on Ready, as a site never waits for another.
Condition federated(const FederationStatus& status) {
  if (status.problem) {
    return {condition::federated, false, status.problem->reason, status.problem->message};
  }
  const auto missing = std::ranges::find(status.sites, false, &api::SiteStatus::connected);
  if (missing != status.sites.end()) {
    return {condition::federated, false, reason::site_missing,
            "site " + missing->name + ": " + missing->message};
  }
  return {condition::federated, true, reason::sites_connected,
          "connected to " + counted(std::ssize(status.sites) - 1, "other site")};
}

Condition encrypted(const api::ClusterSpec& spec) {
  if (spec.tls.enabled) {
    const bool is_mixed = spec.has(api::Runtime::Native) && spec.has(api::Runtime::Custom);
    return {condition::encrypted, true, reason::mutual_tls,
            std::string("Native tasks and the gateway take only this cluster's certificates") +
                (is_mixed ? std::string("; ") + stock_tensorflow_needs : "")};
  }
  if (!spec.has(api::Runtime::Native)) {
    return {condition::encrypted, false, reason::no_native_job,
            "a Custom job's traffic is its own affair"};
  }
  return {condition::encrypted, false, reason::open,
          "whoever reaches a task or the gateway can run any code there, and on connected clients; "
          "to encrypt it, delete the cluster and apply it again with spec.tls.enabled: true"};
}

// Returns a run's Succeeded or Failed. A stored one is final, whatever becomes of the pools.
std::optional<Condition> ending(const ClusterView& view, Time now) {
  const auto& stored = view.cluster->status.conditions;
  for (const char* type : {condition::succeeded, condition::failed}) {
    if (api::holds(stored, type)) return *api::find(stored, type);
  }
  return verdict(view, now);
}

// Returns whether a run's clock is stopped, as it has yet to be admitted or was queued again.
bool awaits_its_turn(const ClusterView& view, Time now) {
  const auto& [meta, spec, status] = *view.cluster;
  if (!status.start_time)
    return (!spec.queue.empty() || spec.scheduling) && !is_gang_admitted(view);
  const auto since = gang_queued_since(view);
  return since && now >= *since + long_wait;
}

bool is_merely_starting(const api::ClusterStatus& status) {
  if (api::holds(status.conditions, condition::ready)) return false;
  const auto summary = api::summarize(status.conditions);
  return summary == reason::reconciling || summary == reason::starting ||
         summary == reason::gateway_not_ready;
}

}  // namespace

std::optional<Problem> gateway_problem(const std::string& failure, const Pods& pods) {
  if (!failure.empty()) {
    const bool over_quota = failure.find("exceeded quota") != failure.npos;
    return Problem{over_quota ? reason::quota_exceeded : reason::refused,
                   "the API server refused the gateway's pod: " + failure};
  }
  for (const auto& pod : pods) {
    if (pod->leaving() || pod->exit || (!pod->failing && !pod->unschedulable)) continue;
    return Problem{pod->failing ? reason::pod_failing : reason::unschedulable,
                   "the gateway's pod " + pod->meta.key.name + " is not ready: " + pod->problem};
  }
  return std::nullopt;
}

FederationStatus federation_status(const api::Cluster& cluster, const std::string& site,
                                   const Findings& found,
                                   const std::optional<topology::Membership>& published) {
  if (site.empty()) return {.problem = found.problem};
  topology::Federation joined{found.federation, site, cluster.spec.federation->overflow};
  if (found.others) {
    joined.others = *found.others;
  } else if (published && published->federation && published->federation->name == joined.name) {
    joined.others = published->federation->others;
  }
  auto sites = found.links.value_or(cluster.status.sites);
  if (sites.empty() || sites[0].name != site) {
    sites = {{.name = site, .message = "its gateway has not answered"}};
  }
  sites[0].address = found.address.value_or(sites[0].address);
  for (const auto& other : joined.others) {
    if (std::ranges::find(sites, other.name, &api::SiteStatus::name) != sites.end()) continue;
    sites.push_back({other.name, other.address, false, 0, "connecting"});
  }
  return {std::move(joined), std::move(sites), found.problem};
}

api::ClusterStatus report(const ClusterView& view, const ChildrenStatus& children, Time now) {
  const auto& cluster = *view.cluster;
  const auto end = ending(view, now);
  api::ClusterStatus status{.observed_generation = cluster.meta.generation};
  for (const auto& job : cluster.spec.jobs) {
    const auto* pool = view.pool(job.name);
    status.jobs.push_back(pool == nullptr
                              ? api::JobStatus{job.name, job.initial_size(), 0}
                              : api::JobStatus{job.name, pool->status.desired, pool->status.ready});
  }
  api::Conditions conditions{ready(view, children, end.has_value()), progressing(view, children),
                             degraded(view, children)};
  if (cluster.spec.run) {
    const auto second = std::chrono::floor<Seconds>(now);
    if ((!cluster.spec.suspend && !awaits_its_turn(view, now)) || end)
      status.start_time = cluster.status.start_time.value_or(second);
    if (end) status.completion_time = cluster.status.completion_time.value_or(second);
    status.failures = std::max(count_failures(view), cluster.status.failures);
    for (const char* type : {condition::succeeded, condition::failed}) {
      const char* otherwise = end                    ? reason::finished
                              : cluster.spec.suspend ? reason::suspended
                                                     : reason::running;
      conditions.push_back(end && end->type == type ? *end : Condition{type, false, otherwise, ""});
    }
  }
  if (children.federation) {
    status.sites = children.federation->sites;
    conditions.push_back(federated(*children.federation));
  }
  // Encrypted is never changed once stored, so it waits until the cluster has pools of its own.
  if (!view.jobs.empty() || cluster.spec.tls.source != api::Tls::Source::Default) {
    conditions.push_back(encrypted(cluster.spec));
  }
  status.conditions =
      api::stamped(std::move(conditions), cluster.status.conditions, cluster.meta.generation, now);
  return status;
}

Duration status_delay(const api::ClusterStatus& status, const api::ClusterStatus& stored,
                      bool busy) {
  const bool still_starting =
      is_merely_starting(status) && status.start_time == stored.start_time &&
      (stored.conditions.empty() ||
       (is_merely_starting(stored) && status.observed_generation == stored.observed_generation));
  if (still_starting) return busy ? PodsFirst::bound : status_interval;
  return api::same_reasons(status.conditions, stored.conditions) ? status_interval : Duration();
}

std::optional<Time> next_deadline(const api::Cluster& cluster) {
  const auto& run = cluster.spec.run;
  if (!run) return std::nullopt;
  const auto& from =
      cluster.finished() ? cluster.status.completion_time : cluster.status.start_time;
  const auto& span = cluster.finished() ? run->ttl : run->active_deadline;
  if (!from || !span) return std::nullopt;
  return *from + *span;
}

}  // namespace tensor::controllers
