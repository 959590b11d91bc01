#include "controllers/pool/report.hpp"

#include <algorithm>
#include <functional>

#include <fmt/format.h>

#include "controllers/pool/advance.hpp"
#include "controllers/pool/plan.hpp"
#include "lib/support/text.hpp"

namespace tensor::controllers {
namespace {

using api::Condition;

template <class Predicate>
const Pod* first_pod(const std::vector<Slot>& slots, Predicate matches) {
  const auto found = std::ranges::find_if(
      slots, [&](const Slot& slot) { return slot.pod != nullptr && matches(*slot.pod); });
  return found == slots.end() ? nullptr : found->pod;
}

std::string describe_leaving(const Pod& pod) {
  const auto& name = pod.meta.key.name;
  if (pod.meta.deletion || !pod.drain_deadline) return name + " to stop";
  return fmt::format("{} to drain, until {} at the latest", name, format_time(*pod.drain_deadline));
}

class Reporter {
 public:
  explicit Reporter(const Snapshot& snapshot)
      : snapshot_(snapshot),
        state_(snapshot.pool().status.rollout),
        slots_(slots_of(snapshot)),
        desired_(snapshot.desired()),
        group_(group_of(snapshot.view, snapshot.job).key) {}

  [[nodiscard]] Condition ready() const {
    const auto& cluster = *snapshot_.view.cluster;
    if (cluster.finished()) return {condition::ready, false, reason::finished, "the run has ended"};
    if (cluster.spec.suspend)
      return {condition::ready, false, reason::suspended, "spec.suspend is set"};
    const auto serving = std::ranges::count_if(
        slots_, [&](const Slot& slot) { return slot.pod != nullptr && in_service(*slot.pod); });
    const auto message =
        fmt::format("{} of {} ready", serving, counted(std::ssize(slots_), "task"));
    if (rolling()) return {condition::ready, false, rollout_reason(), message};
    if (serving < std::ssize(slots_))
      return {condition::ready, false, reason::tasks_not_ready, message};
    return {condition::ready, true, reason::tasks_ready, message};
  }

  [[nodiscard]] Condition progressing() const {
    if (const auto wait = waiting_for(); !wait.empty()) {
      const auto message = "waiting for " + wait;
      if (rolling() || (state_.waiting_since && !state_.current_revision.empty())) {
        return {condition::progressing, true, rollout_reason(), message};
      }
      const bool queued =
          awaits_gang(snapshot_) || first_pod(slots_, std::mem_fn(&Pod::queued)) != nullptr;
      return {condition::progressing, true, queued ? reason::queued : reason::starting, message};
    }
    for (const auto& pod : snapshot_.pods()) {
      if (!pod->leaving() && (pod->index < desired_ || snapshot_.view.cluster->finished()))
        continue;
      return {condition::progressing, true, reason::scaling_down,
              "waiting for " + describe_leaving(*pod)};
    }
    const auto* old =
        first_pod(slots_, [&](const Pod& pod) { return pod.revision != snapshot_.revision; });
    if (old == nullptr)
      return {condition::progressing, false, reason::complete, "every task is up to date"};
    if (!state_.failure.empty() || !snapshot_.template_error.empty()) {
      return {condition::progressing, false, reason::stopped, "waiting for a corrected template"};
    }
    if (const int partition = snapshot_.job.rollout.partition; old->index < partition) {
      return {condition::progressing, false, reason::partitioned,
              fmt::format("waiting for rollout.partition to go below {}", partition)};
    }
    return {condition::progressing, false, reason::on_delete,
            "waiting for you to delete " + old->meta.key.name + ", as rollout.type is OnDelete"};
  }

  [[nodiscard]] Condition degraded() const {
    const auto found = problem();
    if (!found) return {condition::degraded, false, reason::healthy, ""};
    return {condition::degraded, true, found->reason, found->message};
  }

 private:
  [[nodiscard]] bool in_service(const Pod& pod) const {
    return pod.serving() && (group_.empty() || pod.group == group_);
  }

  [[nodiscard]] bool rolling() const {
    return first_pod(slots_, [&](const Pod& pod) { return is_outdated(snapshot_, pod); }) !=
           nullptr;
  }

  [[nodiscard]] const char* rollout_reason() const {
    return state_.failure.empty() ? reason::rolling_update : reason::rolling_back;
  }

  // Returns what the pool is waiting for, or "" if every slot is as it should be.
  [[nodiscard]] std::string waiting_for() const {
    const auto failing = [](const Pod& each) { return each.failing && !each.leaving(); };
    if (const auto* pod = first_pod(slots_, failing)) {
      return "a failing pod; " + describe_unready(*pod);
    }
    if (const auto* pod = first_pod(slots_, std::mem_fn(&Pod::leaving))) {
      return describe_leaving(*pod);
    }
    if (const auto* pod = first_pod(slots_, [](const Pod& each) { return !each.serving(); })) {
      return "a pod; " + describe_unready(*pod);
    }
    for (const auto& [index, pod] : slots_) {
      if (pod != nullptr) continue;
      if (awaits_gang(snapshot_)) {
        return "the queue " + snapshot_.view.cluster->spec.queue +
               " to admit the tasks that this job cannot work without";
      }
      if (snapshot_.awaits_policy) return "the NetworkPolicy " + snapshot_.pool().spec.cluster;
      return topology::pod_name(snapshot_.pool().spec.cluster, {snapshot_.job.name, index}) +
             " to be made";
    }
    if (const auto* pod = first_pod(slots_, [&](const Pod& each) {
          return snapshot_.now < available_at(snapshot_, each);
        })) {
      return fmt::format("{} to stay ready until {} (minReadySeconds)", pod->meta.key.name,
                         format_time(available_at(snapshot_, *pod)));
    }
    for (const auto* pod : rolling() ? extra_pods(snapshot_) : std::vector<const Pod*>()) {
      if (!pod->serving()) return "an extra pod; " + describe_unready(*pod);
    }
    const auto* next = first_pod(
        slots_, [&](const Pod& pod) { return !in_service(pod) || is_outdated(snapshot_, pod); });
    return next == nullptr ? "" : next->meta.key.name + " to be replaced";
  }

  [[nodiscard]] std::optional<Problem> stuck_pod() const {
    for (const auto& pod : snapshot_.pods()) {
      if (!pod->meta.deletion || snapshot_.now < *pod->meta.deletion + stuck_after) continue;
      const auto cause = pod->force_deleted
                             ? "a finalizer holds it"
                             : "its node " + pod->node +
                                   " may be lost; delete the pod with --force once you are sure, "
                                   "or set the job's forceDeleteAfterSeconds";
      return Problem{reason::pod_stuck,
                     pod->meta.key.name + " has outlived its grace period: " + cause};
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<Problem> problem() const {
    if (!state_.failure.empty()) return Problem{reason::rolled_back, state_.failure};
    if (!snapshot_.template_error.empty())
      return Problem{snapshot_.template_reason, snapshot_.template_error};
    if (const auto* pod = overdue_pod(snapshot_)) {
      return Problem{reason::progress_deadline_exceeded, describe_unready(*pod)};
    }
    if (const int requested = snapshot_.pool().spec.replicas;
        desired_ > 0 && requested > desired_) {
      return Problem{reason::too_many_tasks,
                     fmt::format("{} tasks were asked for, and {} fit the cluster's limit of {}",
                                 requested, desired_, topology::max_tasks)};
    }
    if (!snapshot_.create_errors.empty()) return snapshot_.create_errors.begin()->second;
    if (snapshot_.pod_error) return snapshot_.pod_error;
    if (snapshot_.budget_problem) return snapshot_.budget_problem;
    if (auto stuck = stuck_pod()) return stuck;
    // A new revision has until its deadline.
    const bool on_trial =
        !state_.current_revision.empty() && state_.current_revision != snapshot_.revision;
    const auto* failing = first_pod(slots_, [&](const Pod& pod) {
      return (pod.failing || pod.unschedulable) && !pod.leaving() && !is_outdated(snapshot_, pod) &&
             !(on_trial && pod.revision == snapshot_.revision);
    });
    if (failing == nullptr) return std::nullopt;
    return Problem{failing->failing ? reason::pod_failing : reason::unschedulable,
                   describe_unready(*failing)};
  }

  const Snapshot& snapshot_;
  const api::RolloutState& state_;
  std::vector<Slot> slots_;
  int desired_;
  std::string group_;
};

}  // namespace

api::PoolStatus report(const Snapshot& snapshot) {
  const auto& pool = snapshot.pool();
  api::PoolStatus status{
      .observed_generation = pool.meta.generation,
      .desired = snapshot.desired(),
      .selector = fmt::format("{}={},{}={}", topology::cluster_label, pool.spec.cluster,
                              topology::job_label, pool.spec.job),
      .worker_image = snapshot.worker_image,
      .newer_worker_image = snapshot.newer_worker_image,
      .rollout = pool.status.rollout,
      .group = pool.status.group,
      .run = pool.status.run};
  for (const auto& pod : snapshot.pods()) {
    ++status.replicas;
    status.ready += pod->serving() ? 1 : 0;
    status.updated += pod->revision == snapshot.revision && !pod->leaving() ? 1 : 0;
    status.draining += pod->leaving() ? 1 : 0;
  }
  const Reporter reporter(snapshot);
  status.conditions = api::stamped({reporter.ready(), reporter.progressing(), reporter.degraded()},
                                   pool.status.conditions, pool.meta.generation, snapshot.now);
  return status;
}

}  // namespace tensor::controllers
