#include "controllers/pool/executor.hpp"

#include "domain/resources/objects.hpp"
#include "lib/support/input_error.hpp"
#include "lib/support/logging.hpp"
#include "lib/support/parallel.hpp"

namespace tensor::controllers {
namespace {

// A reconcile ends after this many actions, so that a large pool reports its status as it goes.
constexpr std::size_t actions_per_reconcile = 250;
// A pod that lived this long before it crashed starts a new count.
constexpr Seconds long_life{600};
// The most parallel writes. Each takes a connection, with its handshake and 250 KiB.
constexpr std::size_t writes_at_once = 10;

void patch_metadata(Context& context, const Pod& pod, const char* part, Json entries) {
  const Json patch{{"metadata", {{"uid", pod.meta.uid}, {part, std::move(entries)}}}};
  auto& pods = context.caches.pods;
  try {
    pods.write(pod.meta.key,
               [&] { return context.client.merge_patch(kube::pods.path(pod.meta.key), patch); });
  } catch (const kube::ApiError& error) {
    const auto live = error.outcome_unknown() ? nullptr : pods.fetch(pod.meta.key);
    if (error.outcome_unknown() || (live && live->meta.uid == pod.meta.uid)) throw;
  }
}

void relabel(Context& context, const api::Pool& pool, const Pod& pod) {
  patch_metadata(context, pod, "labels", pod_labels(pool.spec, pod.index, pod.revision));
}

// Returns the pod that an action changes, or null for a Create.
const Pod* pod_of(const Action& action) {
  return std::visit(
      [](const auto& each) -> const Pod* {
        if constexpr (requires { each.pod; }) return each.pod;
        return nullptr;
      },
      action);
}

}  // namespace

struct Executor::Inputs {
  Context& context;
  const Snapshot& snapshot;
  const RevisionHistory& history;
};

void Executor::recall(Snapshot& snapshot) {
  const auto generation = snapshot.pool().meta.generation;
  if (generation != generation_) retry_at_ = {};  // The user may have just corrected the spec.
  generation_ = generation;
  const int desired = snapshot.desired();
  crashes_.erase(crashes_.lower_bound(desired), crashes_.end());
  create_errors_.erase(create_errors_.lower_bound(desired + snapshot.surge()),
                       create_errors_.end());
  if (!create_errors_.empty()) {
    for (const auto& pod : snapshot.pods()) create_errors_.erase(pod->index);
  }
  snapshot.crashes = crashes_;
  snapshot.create_errors = create_errors_;
  if (!pod_errors_.empty()) snapshot.pod_error = pod_errors_.begin()->second;
}

std::optional<Time> Executor::run(Context& context, const Snapshot& snapshot,
                                  const RevisionHistory& history,
                                  const std::vector<Action>& actions) {
  const bool retrying = snapshot.now >= retry_at_;
  if (retrying) refused_ = false;
  const auto count_errors = [&] { return std::pair(create_errors_.size(), pod_errors_.size()); };
  const auto known = count_errors();
  // An extra pod that was refused may no longer be wanted, and no pod is of a bad template.
  std::erase_if(create_errors_, [&, desired = snapshot.desired()](const auto& error) {
    const bool may_be_moot = error.first >= desired || !snapshot.template_error.empty();
    return may_be_moot && std::ranges::none_of(actions, [&](const Action& action) {
             const auto* create = std::get_if<Create>(&action);
             return create != nullptr && create->index == error.first;
           });
  });
  // A pod's error lasts while the plan still asks for that pod, and until the next attempt.
  auto earlier = std::exchange(pod_errors_, {});
  std::vector<const Action*> due;
  for (const auto& action : actions) {
    const auto* pod = pod_of(action);
    const bool failed_before =
        pod == nullptr ? refused_ || create_errors_.contains(std::get<Create>(action).index)
                       : pod_errors_.insert(earlier.extract(pod->meta.uid)).inserted;
    if ((retrying || !failed_before) && due.size() < actions_per_reconcile) due.push_back(&action);
  }
  const Inputs inputs{context, snapshot, history};
  const auto perform_one = [&](std::size_t i) { attempt(inputs, *due[i]); };
  // One action goes first, so that a quota's error is met once and not by every thread.
  if (!due.empty()) {
    perform_one(0);
    parallel_for(due.size() - 1, writes_at_once, [&](std::size_t i) { perform_one(i + 1); });
  }

  const bool all_done = create_errors_.empty() && pod_errors_.empty();
  if (create_errors_.empty()) refused_ = false;
  if (all_done) {
    retry_backoff_ = {};
  } else if (retrying) {
    retry_backoff_ = std::clamp(2 * retry_backoff_, Seconds(1), Seconds(15));
    retry_at_ = context.clock() + retry_backoff_;
  }
  if (count_errors() != known) return snapshot.now;  // The status must say so.
  return all_done ? std::nullopt : std::optional(retry_at_);
}

// Performs one action, and notes a refusal, so that one pod's does not stop the others.
void Executor::attempt(const Inputs& inputs, const Action& action) {
  const auto* pod = pod_of(action);
  std::optional<Problem> problem;
  try {
    std::visit([&](const auto& each) { perform(inputs, each); }, action);
  } catch (const kube::ApiError& error) {
    if (pod == nullptr) throw;
    const char* verb = std::holds_alternative<Delete>(action) ? "delete" : "patch";
    problem = problem_of(kube::pods, pod->meta.key.name, error, verb);
  }
  if (pod == nullptr) return;
  const std::lock_guard lock(mutex_);
  pod_errors_.erase(pod->meta.uid);
  if (problem) pod_errors_[pod->meta.uid] = *problem;
}

std::optional<Problem> Executor::make_pod(const Inputs& inputs, const Create& action,
                                          bool name_was_taken) {
  const auto& [context, snapshot, history] = inputs;
  const auto& pool = snapshot.pool();
  const kube::Key key{pool.meta.key.ns,
                      topology::pod_name(pool.spec.cluster, {pool.spec.job, action.index})};
  try {
    auto pod = name_was_taken ? context.caches.pods.fetch(key) : nullptr;
    if (!pod) {
      const auto& spec = history.spec_of(action.revision);
      create_task_pod(
          task_pod(snapshot.view, snapshot.job, spec, action.index, context.settings), spec,
          [&](const Json& object) { pod = context.caches.pods.create_or_fetch(key, object); });
    }
    if (pod->meta.owner_uid != pool.meta.uid) return name_taken(kube::pods, key.name);
    // The pod is ours after all, but its labels were edited, so the watch does not select it.
    if (!pod->labels_intact) relabel(context, pool, *pod);
    return std::nullopt;
  } catch (const InputError& error) {
    return Problem{reason::invalid_template, error.what()};
  } catch (const kube::ApiError& error) {
    return problem_of(kube::pods, key.name, error);
  }
}

void Executor::perform(const Inputs& inputs, const Create& action) {
  std::unique_lock lock(mutex_);
  if (refused_) return;
  const auto before = create_errors_.find(action.index);
  const bool name_was_taken =
      before != create_errors_.end() && before->second.reason == reason::name_taken;
  lock.unlock();
  const auto problem = make_pod(inputs, action, name_was_taken);
  lock.lock();
  if (problem) {
    create_errors_[action.index] = *problem;
    refused_ |= problem->reason != reason::name_taken;
  } else {
    create_errors_.erase(action.index);
  }
}

void Executor::perform(const Inputs& inputs, const Drain& action) {
  patch_metadata(inputs.context, *action.pod, "annotations",
                 {{drain_annotation, format_micro_time(action.deadline)}});
  log::debug("draining", {{"pod", action.pod->meta.key.text()}});
}

void Executor::perform(const Inputs& inputs, const Delete& action) {
  const auto& [context, snapshot, history] = inputs;
  const auto& pod = *action.pod;
  const auto version = action.only_if_unchanged() ? std::optional(pod.meta.version) : std::nullopt;
  context.caches.pods.remove(pod.meta, {action.grace, version});
  const auto warn = [&](const char* reason, const std::string& text) {
    inputs.context.events.record(api::pools, inputs.snapshot.pool().meta,
                                 {true, reason, pod.meta.key.name + text});
  };
  if (action.grace == Seconds(0)) {
    warn("ForceDeleted",
         " was force-deleted, as its node " + pod.node + " never confirmed its end");
  } else if (pod.drain_deadline && snapshot.now >= *pod.drain_deadline) {
    warn("DrainDeadline", " was removed at the end of drainSeconds, and may have been in use");
  } else if (action.cause == Delete::Crashed) {
    warn("Replaced", " ended, and is replaced" + (pod.problem.empty() ? "" : ": " + pod.problem));
    const std::lock_guard lock(mutex_);
    auto& crashes = crashes_[pod.index];
    crashes = snapshot.now - pod.meta.created > long_life ? 1 : crashes + 1;
  }
}

void Executor::perform(const Inputs& inputs, const Relabel& action) {
  relabel(inputs.context, inputs.snapshot.pool(), *action.pod);
}

void Executor::perform(const Inputs& inputs, const AnnotatePeers& action) {
  patch_metadata(inputs.context, *action.pod, "annotations", {{peers_annotation, *action.peers}});
}

void Executor::perform(const Inputs& inputs, const CloseGang& action) {
  patch_metadata(inputs.context, *action.pod, "annotations",
                 {{kueue_retry_annotation, "false"}, {kueue_serving_annotation, "false"}});
}

void Executor::perform(const Inputs& inputs, const RecountGang& action) {
  Json annotations{{kueue_size_annotation, std::to_string(action.size)}};
  if (action.leaves) annotations[kueue_role_annotation] = finished_role;
  patch_metadata(inputs.context, *action.pod, "annotations", std::move(annotations));
}

}  // namespace tensor::controllers
