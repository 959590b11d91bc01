#include "controllers/pool/snapshot.hpp"

#include <algorithm>

#include "domain/view/gang.hpp"

namespace tensor::controllers {

int Snapshot::desired() const {
  return view.active() && view.cluster->spec.job(job.name) != nullptr ? view.sizes().at(job.name)
                                                                      : 0;
}

int Snapshot::surge() const {
  if (!job.elastic || job.rollout.max_surge.value == 0) return 0;
  const int size = desired();
  return std::min(job.rollout.allowed_extra(size), topology::max_tasks - size);
}

std::vector<const Pod*> extra_pods(const Snapshot& snapshot) {
  std::vector<const Pod*> extra;
  const int surge = snapshot.surge();
  if (surge == 0) return extra;
  const int desired = snapshot.desired();
  for (const auto& pod : snapshot.pods()) {
    if (pod->index >= desired && pod->index < desired + surge && !pod->leaving()) {
      extra.push_back(pod.get());
    }
  }
  std::ranges::sort(extra, std::greater(), &Pod::index);
  return extra;
}

std::vector<const Pod*> pods_on_trial(const Snapshot& snapshot) {
  auto pods = extra_pods(snapshot);
  for (const auto& [index, pod] : slots_of(snapshot)) pods.push_back(pod);
  std::erase_if(pods,
                [](const Pod* pod) { return pod == nullptr || pod->leaving() || pod->queued; });
  return pods;
}

bool awaits_gang(const Snapshot& snapshot) {
  return !snapshot.view.cluster->spec.queue.empty() && !is_in_gang(snapshot.job) &&
         !is_gang_admitted(snapshot.view);
}

std::vector<Slot> slots_of(const Snapshot& snapshot) {
  const int desired = snapshot.desired();
  std::vector<Slot> slots(desired);
  for (int index = 0; index < desired; ++index) slots[index].index = index;
  for (const auto& pod : snapshot.pods()) {
    if (pod->index >= 0 && pod->index < desired) slots[pod->index].pod = pod.get();
  }
  const auto& succeeded = snapshot.pool().status.run.succeeded;
  std::erase_if(slots, [&](const Slot& slot) { return succeeded.contains(slot.index); });
  std::ranges::reverse(slots);
  return slots;
}

const std::string& revision_for(const Snapshot& snapshot, int index) {
  const auto& rollout = snapshot.pool().status.rollout;
  const bool held_back = index < snapshot.job.rollout.partition || !rollout.failure.empty() ||
                         !snapshot.template_error.empty();
  return held_back && !rollout.current_revision.empty() ? rollout.current_revision
                                                        : snapshot.revision;
}

bool is_outdated(const Snapshot& snapshot, const Pod& pod) {
  // Nothing is taken down for a template that cannot replace it.
  if (!snapshot.template_error.empty() || pod.revision == revision_for(snapshot, pod.index))
    return false;
  if (!snapshot.job.rollout.on_delete) return true;
  // OnDelete protects what a running task holds in memory, and a broken task holds nothing.
  const bool rolled_back =
      pod.revision == snapshot.revision && !snapshot.pool().status.rollout.failure.empty();
  return !pod.running || (rolled_back && !pod.ready);
}

Time available_at(const Snapshot& snapshot, const Pod& pod, Seconds at_least) {
  const bool unproven = pod.revision == snapshot.revision &&
                        pod.revision != snapshot.pool().status.rollout.current_revision;
  if (unproven && pod.restarts > 0) at_least = proving_time;
  const auto wait = std::max(snapshot.job.rollout.min_ready, at_least);
  // With no wait, the node's clock does not come into it.
  return wait == Seconds(0) ? Time() : pod.ready_since + wait;
}

Time deadline_from(const Snapshot& snapshot, Time start) {
  Time deadline = start + snapshot.job.rollout.progress_deadline;
  for (const auto& [from, to] : snapshot.outages) {
    if (from < deadline && to > start) deadline += to - std::max(from, start);
  }
  return deadline;
}

}  // namespace tensor::controllers
