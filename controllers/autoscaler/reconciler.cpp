#include "controllers/autoscaler/reconciler.hpp"

#include <fmt/format.h>

namespace tensor::controllers {
namespace {

constexpr const char* manager = "tensor-operator-autoscaler";
// A failed metric is not reported for this long at first, as a rate needs a few scrapes.
constexpr Seconds warm_up{4};

// Returns whether a new cluster's gateway is starting, or withholds its load, as it does for 5 s.
bool awaits_new_gateway(const api::Cluster& cluster, const api::Pool& pool,
                        const api::AutoscalerStatus& status, Time now) {
  const auto* active = api::find(status.conditions, condition::scaling_active);
  const auto* ready = api::find(cluster.status.conditions, condition::ready);
  const bool is_up = ready != nullptr && ready->holds && now > ready->since + Seconds(8);
  return active->reason == reason::failed_get_external_metric && cluster.runs_gateway() && !is_up &&
         pool.autoscaler.conditions.empty() && now < pool.meta.created + Seconds(60);
}

// Returns whether a condition or the wanted size has changed. Readings alone change all the time.
bool is_worth_writing(const api::AutoscalerStatus& status, const api::AutoscalerStatus& stored,
                      Duration since_written, Time now) {
  if (!api::same_reasons(status.conditions, stored.conditions)) return since_written >= Seconds(1);
  const auto* active = api::find(status.conditions, condition::scaling_active);
  const bool changed =
      status.wanted != stored.wanted || (stored.held_until && *stored.held_until < now) ||
      active->message != api::find(stored.conditions, condition::scaling_active)->message;
  return changed && since_written >= Seconds(5);
}

}  // namespace

AutoscalerReconciler::AutoscalerReconciler(Context& context)
    : controller("autoscaler", [this](const kube::Key& key) { return reconcile(key); }),
      context_(context) {
  const auto enqueue = [this](const api::Pool& pool) {
    if (pool.spec.pinned_replicas && pool.autoscaler.conditions.empty()) return;
    controller.enqueue(pool.meta.key);
  };
  context.caches.pools.on_change(enqueue);
  context.caches.clusters.on_change([=, this](const api::Cluster& cluster) {
    for (const auto& pool : context_.caches.pools.owned_by(cluster.meta)) enqueue(*pool);
  });
  context.caches.services.informer.on_change([=, this](const Child& service) {
    if (service.claim.challenger.empty()) return;  // A takeover ends a challenge.
    const kube::Meta owner{.key = service.meta.key, .uid = service.meta.owner_uid};
    for (const auto& pool : context_.caches.pools.owned_by(owner)) enqueue(*pool);
  });
}

kube::Requeue AutoscalerReconciler::reconcile(const kube::Key& key) {
  auto& caches = context_.caches;
  caches.pools.refresh_stale(key.ns);
  const auto found = caches.pools.get(key);
  auto view = caches.view_around(found.get());
  const auto* job = view ? view->cluster->spec.job(found->spec.job) : nullptr;
  const bool managed = view && context_.manages(*view->cluster);
  if (!managed || job == nullptr || !job->autoscaling) {
    states_.forget(key);
    if (managed && !found->autoscaler.conditions.empty()) store(*found, {});
    return std::nullopt;
  }
  auto& seen = view->jobs.at(job->name);
  const auto& pool = *seen.pool;
  if (pool.spec.job_hash != job->hash) return std::nullopt;  // The size may still be pinned.

  auto& state = states_.of(pool.meta);
  const auto now = context_.clock();
  if (!state.first_seen) state.first_seen = now;
  std::optional<Time> requeue_at;
  std::vector<hpa::Proposal> proposals;
  if (view->active()) {
    caches.add_pods(seen);
    requeue_at =
        state.sampler.sample(context_, *view, *job, [this, key] { controller.enqueue(key); });
    proposals = state.sampler.propose(*job, pool.spec.replicas, seen.pods, now);
  }

  const auto next = step(*job->autoscaling, pool, proposals, state.recommendations, now);
  const auto& status = next.status;
  const bool warming_up =
      view->active() && !api::holds(status.conditions, condition::scaling_active) &&
      (now < *state.first_seen + warm_up || awaits_new_gateway(*view->cluster, pool, status, now));
  if (next.must_store ||
      (!warming_up && is_worth_writing(status, pool.autoscaler, now - state.status_written, now))) {
    next.commit([&](const auto& decided) { return *store(pool, decided); },
                [&](const api::Pool& stored, int replicas) { rescale(stored, replicas); });
    state.status_written = now;
  } else if (!api::same_reasons(status.conditions, pool.autoscaler.conditions) && !requeue_at) {
    requeue_at = now + Sampler::interval;
  }
  return context_.until(requeue_at);
}

std::shared_ptr<const api::Pool> AutoscalerReconciler::store(const api::Pool& pool,
                                                             const api::AutoscalerStatus& status) {
  // The write fails if the pool has changed, or a decision could rest on an outdated size.
  auto stored = context_.write_status(context_.caches.pools, pool.meta, api::status_json(status),
                                      manager, /*only_if_unchanged=*/true);
  context_.record_events(api::pools, pool.meta, pool.autoscaler.conditions, status.conditions);
  return stored;
}

void AutoscalerReconciler::rescale(const api::Pool& pool, int replicas) {
  auto& pools = context_.caches.pools;
  const auto& key = pool.meta.key;
  try {
    context_.client.merge_patch(
        api::pools.path(key) + "/scale",
        {{"metadata", {{"resourceVersion", std::to_string(pool.meta.version)}}},
         {"spec", {{"replicas", replicas}}}});
  } catch (const kube::ApiError&) {
    pools.mark_stale(key);
    throw;
  }
  const auto made = context_.clock();
  pools.mark_stale(key);  // The reply is a Scale, not the pool.
  const auto event = pool.autoscaler.events.back();
  context_.events.record(
      api::pools, pool.meta,
      {false, "SuccessfulRescale",
       fmt::format("scaled from {} to {}: {}", event.from, event.to, event.reason)});
  if (made <= event.time) return;
  // The write was slow, and a policy's period counts from when it landed.
  auto status = pool.autoscaler;
  status.events.back().time = made;
  context_.write_status(pools, pool.meta, api::status_json(status), manager);
}

}  // namespace tensor::controllers
