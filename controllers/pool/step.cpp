#include "controllers/pool/step.hpp"

#include "controllers/pool/advance.hpp"
#include "controllers/pool/report.hpp"

namespace tensor::controllers {

bool must_store(const api::PoolStatus& status, const api::PoolStatus& stored) {
  // A new pool's pods need not wait for the name of their revision, which they carry themselves.
  const bool only_first_name =
      stored.rollout == api::RolloutState{} &&
      status.rollout == api::RolloutState{.update_revision = status.rollout.update_revision};
  return (status.rollout != stored.rollout && !only_first_name) ||
         std::tie(status.group, status.run) != std::tie(stored.group, stored.run);
}

std::optional<Time> step(Snapshot snapshot, const api::PoolStatus& stored, Time written,
                         const PoolEffects& effects, std::optional<Time> deferred_until) {
  snapshot = advance(std::move(snapshot));
  auto [actions, wake] = effects.planner(snapshot);
  const bool is_troubled = !snapshot.create_errors.empty() || snapshot.pod_error;
  const bool is_deferred = deferred_until && !is_troubled && snapshot.template_error.empty();
  if (deferred_until) wake = std::min(wake.value_or(Time::max()), *deferred_until);
  if (is_deferred && actions.empty()) return wake;
  const auto due = written + status_interval;
  const bool must_write =
      (snapshot.now >= due && !is_deferred) || must_store(snapshot.pool().status, stored);
  // Actions bring another reconcile, which will have more to report.
  const bool acting = !actions.empty() && !is_troubled;
  if (acting) wake = std::min(wake.value_or(Time::max()), snapshot.now + status_interval);
  if (must_write || !acting) {
    const auto status = report(snapshot);
    const bool urgent = must_write || !api::same_reasons(status.conditions, stored.conditions);
    if (status != stored && urgent) effects.write_status(status);
    if (status != stored && !urgent) wake = std::min(wake.value_or(due), due);
  }
  effects.act(snapshot, actions);
  return wake;
}

}  // namespace tensor::controllers
