#include "controllers/pool/snapshot.hpp"

#include <algorithm>

namespace tensor::controllers {

int Snapshot::desired() const {
  return view.active() && view.cluster->spec.job(job.name) != nullptr ? view.sizes().at(job.name)
                                                                      : 0;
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
