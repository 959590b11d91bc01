#include "controllers/pool/advance.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "domain/view/run.hpp"

namespace tensor::controllers {
namespace {

template <class State>
void store(Snapshot& snapshot, State api::PoolStatus::* field, State state) {
  if (snapshot.pool().status.*field == state) return;
  auto pool = std::make_shared<api::Pool>(snapshot.pool());
  pool->status.*field = std::move(state);
  snapshot.view.jobs.at(snapshot.job.name).pool = std::move(pool);
}

bool proves_revision(const Snapshot& snapshot, const Pod& pod) {
  return pod.serving() &&
         snapshot.now >= available_at(snapshot, pod, pod.native ? Seconds(0) : proving_time);
}

api::RolloutState track_progress(const Snapshot& snapshot) {
  auto state = snapshot.pool().status.rollout;
  if (state.current_revision == snapshot.revision || !state.failure.empty()) return state;
  const auto slots = slots_of(snapshot);
  int proven = 0;
  bool any_serving = false;
  bool waiting = false;
  bool between_pods = false;
  for (const auto& [index, pod] : slots) {
    if (pod == nullptr || pod->leaving()) {
      between_pods |= revision_for(snapshot, index) == snapshot.revision;
    } else if (pod->revision == snapshot.revision) {
      any_serving |= pod->serving();
      proven += proves_revision(snapshot, *pod) ? 1 : 0;
      waiting |= !proves_revision(snapshot, *pod) && !pod->queued;
    }
  }
  // A first revision has nothing to roll back to, so it becomes current once any pod serves.
  if (state.current_revision.empty() ? any_serving : proven > 0 && proven == std::ssize(slots)) {
    return {snapshot.revision, snapshot.revision};
  }
  for (const auto* pod : extra_pods(snapshot)) {
    if (pod->revision != snapshot.revision || pod->queued) continue;
    proven += proves_revision(snapshot, *pod) ? 1 : 0;
    waiting |= !proves_revision(snapshot, *pod);
  }
  if (proven > state.available_before || (!waiting && !between_pods)) {
    state.waiting_since.reset();
    state.available_before = 0;
  }
  if (waiting && !state.waiting_since) {
    state.waiting_since = std::chrono::ceil<Seconds>(snapshot.now);
    state.available_before = proven;
  }
  return state;
}

api::RolloutState roll_back_if_overdue(const Snapshot& snapshot) {
  const auto& state = snapshot.pool().status.rollout;
  const auto& rollout = snapshot.job.rollout;
  const bool may =
      rollout.auto_rollback && !snapshot.view.cluster->spec.run && !state.current_revision.empty();
  const auto* pod = may ? overdue_pod(snapshot) : nullptr;
  if (pod == nullptr) return state;
  return {.current_revision = state.current_revision,
          .update_revision = state.update_revision,
          .failure = fmt::format("revision {} was not ready within {} s, so it was rolled back to "
                                 "{}; {}",
                                 state.update_revision, rollout.progress_deadline.count(),
                                 state.current_revision, describe_unready(*pod))};
}

bool is_fatal(api::RestartPolicy policy, int exit_code) {
  return policy == api::RestartPolicy::Never ||
         (policy == api::RestartPolicy::ExitCode && exit_code < 128);
}

api::RunState record_outcomes(const Snapshot& snapshot) {
  auto state = snapshot.pool().status.run;
  const auto& job = snapshot.job;
  if (!snapshot.view.cluster->spec.run || snapshot.view.cluster->finished() ||
      is_done(snapshot.view, job, snapshot.now)) {
    return state;
  }
  const auto group = group_of(snapshot.view, job);
  const bool success_is_final = job.restart_policy != api::RestartPolicy::Always ||
                                deciding_tasks(snapshot.view).contains(job.name);
  std::set<std::string> counted;
  std::vector<const Pod*> failed;
  for (const auto& pod : snapshot.pods()) {
    // How a task ends once it has been told to stop says nothing about its work.
    if (state.counted_pods.contains(pod->meta.uid)) {
      counted.insert(pod->meta.uid);
    } else if (pod->native || !pod->exit || pod->exit->disrupted || pod->meta.deletion) {
      continue;
    } else if (pod->exit->code == 0) {
      if (success_is_final) state.succeeded.insert(pod->index);
    } else if (job.elastic || pod->group == group.key) {
      failed.push_back(pod.get());
    }
  }
  // In a group, the first failure brings the others down: it is one incident, with one cause.
  std::ranges::stable_sort(failed, {}, [](const Pod* pod) { return pod->exit->time; });
  if (!job.elastic && failed.size() > 1) failed.resize(1);
  for (const auto* pod : failed) {
    counted.insert(pod->meta.uid);
    ++state.failures;
    if (state.last_failure && state.last_failure->fatal) continue;
    state.last_failure = {pod->index, pod->exit->code, pod->exit->message,
                          std::chrono::floor<Seconds>(snapshot.now),
                          is_fatal(job.restart_policy, pod->exit->code)};
  }
  state.counted_pods = std::move(counted);
  return state;
}

api::GroupState track_group(const Snapshot& snapshot) {
  auto state = snapshot.pool().status.group;
  const auto group = group_of(snapshot.view, snapshot.job);
  const auto slots = slots_of(snapshot);
  if (group.key.empty() || slots.empty()) {
    // The members that a suspension stops will start afresh, and so must those that had finished.
    const bool cut_short = !state.formed.empty() && snapshot.view.cluster->spec.suspend &&
                           std::ranges::any_of(group.jobs, [&](const auto& name) {
                             const auto* pool = snapshot.view.pool(name);
                             return pool != nullptr && !pool->status.run.succeeded.empty();
                           });
    return {state.restarts + (cut_short ? 1 : 0), ""};
  }
  bool whole = true;
  bool broken = false;
  for (const auto& [index, pod] : slots) {
    whole &= pod != nullptr && pod->group == group.key && !pod->leaving();
    if (pod == nullptr || pod->group != group.key) continue;
    broken |= pod->leaving() || pod->exit || (group.size > 1 && pod->restarts > 0) ||
              is_outdated(snapshot, *pod);
  }
  if (broken || (state.formed == group.key && !whole)) return {state.restarts + 1, ""};
  if (whole) state.formed = group.key;
  return state;
}

// Forgets the successes of a group that restarts, which would wait for ever for those members.
api::RunState recall_finished(const Snapshot& snapshot) {
  auto state = snapshot.pool().status.run;
  const auto key = group_of(snapshot.view, snapshot.job).key;
  if (!key.empty() && !state.group.empty() && state.group != key) state.succeeded.clear();
  if (!key.empty() && snapshot.pool().status.group.formed != key) {
    for (const auto& pod : snapshot.pods()) {
      if (pod->group != key) state.succeeded.erase(pod->index);
    }
  }
  state.group = state.succeeded.empty() ? "" : key;
  return state;
}

}  // namespace

std::string describe_unready(const Pod& pod) {
  const auto& name = pod.meta.key.name;
  if (pod.queued) return name + " is " + pod.problem;
  if (!pod.problem.empty()) return name + " is not ready: " + pod.problem;
  if (pod.ready) return name + " keeps restarting";
  if (pod.awaits_peers) return name + " is starting, once its peers' names resolve";
  return name + (pod.running ? " is running, but not ready" : " is starting");
}

api::RolloutState rollout_at_start(const Snapshot& snapshot) {
  const auto& old = snapshot.pool().status.rollout;
  if (old.update_revision == snapshot.revision) return old;
  // The previous revision becomes the one to roll back to, if it had reached every slot.
  const auto slots = slots_of(snapshot);
  auto before = old.update_revision;
  // The first revision is used before it is stored.
  if (before.empty() && !snapshot.pods().empty()) before = snapshot.pods().front()->revision;
  const bool was_done = !slots.empty() && std::ranges::all_of(slots, [&](const Slot& slot) {
    return slot.pod != nullptr && slot.pod->revision == before && slot.pod->serving() &&
           slot.pod->restarts == 0 && snapshot.now >= available_at(snapshot, *slot.pod);
  });
  return {was_done ? before : old.current_revision, snapshot.revision};
}

const Pod* overdue_pod(const Snapshot& snapshot) {
  const auto& since = snapshot.pool().status.rollout.waiting_since;
  if (!since || snapshot.now < deadline_from(snapshot, *since)) return nullptr;
  const Pod* overdue = nullptr;
  for (const auto* pod : pods_on_trial(snapshot)) {
    if (pod->revision != snapshot.revision || proves_revision(snapshot, *pod)) continue;
    if (pod->failing) return pod;
    // A pod that was made or admitted late, as under a quota, has had no fair chance yet.
    const bool slow = !pod->ready && snapshot.now >= deadline_from(snapshot, pod->trial_start());
    if (overdue == nullptr && (slow || pod->restarts > 0 || pod->exit)) overdue = pod;
  }
  return overdue;
}

Snapshot advance(Snapshot snapshot) {
  using api::PoolStatus;
  store(snapshot, &PoolStatus::run, record_outcomes(snapshot));
  store(snapshot, &PoolStatus::rollout, rollout_at_start(snapshot));
  store(snapshot, &PoolStatus::rollout, track_progress(snapshot));
  store(snapshot, &PoolStatus::rollout, roll_back_if_overdue(snapshot));
  if (!snapshot.view.cluster->finished() && !is_done(snapshot.view, snapshot.job, snapshot.now)) {
    store(snapshot, &PoolStatus::group, track_group(snapshot));
    store(snapshot, &PoolStatus::run, recall_finished(snapshot));
  }
  return snapshot;
}

}  // namespace tensor::controllers
