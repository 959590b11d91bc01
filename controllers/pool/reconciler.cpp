#include "controllers/pool/reconciler.hpp"

#include "controllers/common/adoption.hpp"
#include "controllers/pool/step.hpp"
#include "domain/resources/objects.hpp"

namespace tensor::controllers {
namespace {

// Returns the pool's job, or nothing while the pool's spec lags behind the cluster's.
std::optional<api::Job> job_of(const api::Cluster& cluster, const api::Pool& pool) {
  if (const auto* job = cluster.spec.job(pool.spec.job)) {
    return job->hash == pool.spec.job_hash ? std::optional(*job) : std::nullopt;
  }
  if (!pool.spec.job_hash.empty()) return std::nullopt;
  return api::Job{.name = pool.spec.job,
                  .drain = pool.spec.drain,
                  .force_delete_after = pool.spec.force_delete_after};
}

bool is_removed(const Snapshot& snapshot) { return snapshot.job.hash.empty(); }

void adopt_orphans(Context& context, const api::Pool& pool) {
  auto& caches = context.caches;
  const auto& [ns, name] = pool.meta.key;
  Adopter adopter(context.client, api::pools, pool.meta);
  // The revisions come first, because they say which image the pods are pinned to.
  for (const auto& revision : caches.revisions.orphans(ns)) {
    if (revision->meta.key.name == name + "-" + revision->hash)
      adopter.adopt(caches.revisions, revision->meta);
  }
  for (const auto& pod : caches.pods.orphans(ns)) {
    if (pod->labels_intact && pod->meta.key.name == name + "-" + std::to_string(pod->index)) {
      adopter.adopt(caches.pods, pod->meta);
    }
  }
  const auto budget = caches.budgets.informer.get(pool.meta.key);
  if (budget && budget->meta.owner_uid.empty() && budget->cluster == pool.spec.cluster) {
    adopter.adopt(caches.budgets.informer, budget->meta);
  }
}

}  // namespace

PoolReconciler::PoolReconciler(Context& context)
    : controller("pool", [this](const kube::Key& key) { return reconcile(key); }),
      context_(context) {
  auto& caches = context.caches;
  const auto enqueue_owner = [this](const auto& object) {
    if (object.meta.owner_name.empty()) return;
    controller.enqueue({object.meta.key.ns, object.meta.owner_name});
  };
  const auto is_custom = [](const api::Job& job) { return job.runtime == api::Runtime::Custom; };
  const auto any_job = [](const api::Job&) { return true; };
  caches.revisions.on_change(enqueue_owner);
  caches.budgets.informer.on_change(enqueue_owner);
  caches.pods.on_change([=, this](const Pod& pod) {
    if (pod.is_gateway) return;
    // A worker that is lost is replaced before any new cluster gets its pods.
    if (context_.caches.is_in_service(pod)) {
      controller.enqueue_first({pod.meta.key.ns, pod.meta.owner_name});
    } else {
      enqueue_owner(pod);
    }
    const bool orphan = pod.meta.owner_uid.empty();
    enqueue_jobs({pod.meta.key.ns, pod.cluster},
                 [&](auto& job) { return orphan || is_custom(job) || !pod.gang.empty(); });
  });
  caches.pools.on_change([=, this](const api::Pool& pool) {
    controller.enqueue(pool.meta.key);
    enqueue_jobs({pool.meta.key.ns, pool.spec.cluster}, any_job);
  });
  caches.network_policies.informer.on_change(
      [=, this](const Child& policy) { enqueue_jobs(policy.meta.key, any_job); });
  caches.services.informer.on_change([=, this](const Child& service) {
    // A takeover ends a challenge.
    if (!service.claim.challenger.empty()) enqueue_jobs(service.meta.key, any_job);
  });
  caches.clusters.on_change([this](const api::Cluster& cluster) {
    for (const auto& pool : context_.caches.pools.owned_by(cluster.meta)) {
      controller.enqueue(pool->meta.key);
    }
  });
}

void PoolReconciler::enqueue_jobs(const kube::Key& key,
                                  const std::function<bool(const api::Job&)>& chosen) {
  const auto cluster = context_.caches.clusters.get(key);
  if (!cluster) return;
  for (const auto& job : cluster->spec.jobs) {
    if (chosen(job)) controller.enqueue({key.ns, topology::pool_name(key.name, job.name)});
  }
}

kube::Requeue PoolReconciler::reconcile(const kube::Key& key) {
  auto& caches = context_.caches;
  caches.refresh_stale(key.ns);
  const auto found = caches.pools.get(key);
  auto view = caches.view_around(found.get());
  if (!view || !context_.manages(*view->cluster)) {
    states_.forget(key);
    return std::nullopt;
  }
  auto& state = states_.of(found->meta);
  auto job = job_of(*view->cluster, *view->pool(found->spec.job));
  if (!job) return std::nullopt;
  return state.gate.run([&] {
    adopt_orphans(context_, *view->pool(job->name));
    view = context_.with_defaults(*std::move(view));
    for (auto& [name, each] : view->jobs) {
      const bool needs_all =
          job->runtime == api::Runtime::Custom || !view->cluster->spec.queue.empty();
      if (name == job->name || needs_all) caches.add_pods(each);
    }
    state.gate.charge(view->count_pods());
    return reconcile_pods({context_.clock(), std::move(*view), std::move(*job)}, state);
  });
}

kube::Requeue PoolReconciler::reconcile_pods(Snapshot snapshot, State& state) {
  if (!state.status_written) state.status_written = snapshot.now;
  const auto stored = snapshot.view.jobs.at(snapshot.job.name).pool;
  const auto& cluster = *snapshot.view.cluster;
  snapshot.awaits_policy = cluster.spec.network_policy && !context_.caches.network_policies.find(
                                                              cluster.meta, cluster.meta.key.name);
  snapshot.outages = context_.outages.until(snapshot.now);
  state.executor.recall(snapshot);
  auto requeue = watch_drains(snapshot, state);
  // A pool of no tasks has no pod whose start would end the wait.
  const auto deferred = snapshot.desired() == 0
                            ? std::nullopt
                            : context_.pods_first.deferred_until(
                                  cluster, snapshot.pods(), *state.status_written, snapshot.now);
  if (is_removed(snapshot)) {
    snapshot.revision = stored->status.rollout.update_revision;
    snapshot.worker_image = stored->status.worker_image;
  } else {
    state.history.prepare(context_, snapshot);
    if (!deferred) {
      const auto budget = desired_budget(*stored, snapshot.job, snapshot.desired());
      snapshot.budget_problem =
          context_.caches.budgets.ensure(stored->meta, budget, state.verified);
    }
    if (snapshot.budget_problem) requeue = kube::sooner(requeue, Seconds(5));
    if (!snapshot.template_error.empty()) requeue = kube::sooner(requeue, Seconds(1));
  }

  std::optional<Time> resume;
  const auto write_status = [&, now = snapshot.now](const api::PoolStatus& status) {
    publish(*stored, status);
    state.status_written = now;
  };
  const auto act = [&](const Snapshot& advanced, const std::vector<Action>& actions) {
    resume = state.executor.run(context_, advanced, state.history, actions);
    if (!is_removed(advanced)) state.history.prune(context_, advanced);
  };
  const auto wake = step(std::move(snapshot), stored->status, *state.status_written,
                         {write_status, act}, deferred);
  return kube::sooner(requeue, kube::sooner(context_.until(wake), context_.until(resume)));
}

kube::Requeue PoolReconciler::watch_drains(Snapshot& snapshot, State& state) {
  Pods draining;
  for (const auto& pod : snapshot.pods()) {
    if (pod->drain_deadline && !pod->meta.deletion) draining.push_back(pod);
  }
  if (draining.empty()) return std::nullopt;
  snapshot.drained = state.drains.poll(
      context_.scraper, draining, context_.gateway_of(*snapshot.view.cluster, snapshot.job.name),
      snapshot.now);
  return DrainWatch::interval / 2;
}

void PoolReconciler::publish(const api::Pool& stored, const api::PoolStatus& status) {
  context_.write_status(context_.caches.pools, stored.meta, api::status_json(status),
                        "tensor-operator");
  context_.record_events(api::pools, stored.meta, stored.status.conditions, status.conditions);
  if (status.group.restarts > stored.status.group.restarts) {
    context_.events.record(api::pools, stored.meta,
                           {false, "GroupRestart", "a member was lost or changed, so all restart"});
  }
}

}  // namespace tensor::controllers
