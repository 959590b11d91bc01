#include "controllers/simulation/operator.hpp"

#include "controllers/autoscaler/step.hpp"
#include "controllers/cluster/report.hpp"
#include "controllers/common/pods_first.hpp"
#include "controllers/pool/step.hpp"

namespace tensor::controllers::simulation {
namespace {

template <class T>
void list(Table<T>& table, kube::Store<T>& store) {
  std::vector<std::shared_ptr<const T>> objects;
  objects.reserve(table.objects.size());
  for (const auto& [name, object] : table.objects) objects.push_back(object);
  table.in_transit.clear();
  store.listed(objects, table.version);
}

template <class T>
void deliver(Table<T>& table, kube::Store<T>& store, std::size_t at_most) {
  for (; at_most > 0 && !table.in_transit.empty(); --at_most, table.in_transit.pop_front()) {
    store.watched(table.in_transit.front().first, table.in_transit.front().second);
  }
}

}  // namespace

Operator::Operator(World& world, Bug bug) : world_(world), bug_(bug) {
  list(world.clusters, clusters_);
  list(world.pools, pools_);
  list(world.pods, pods_);
}

void Operator::deliver_events(std::size_t at_most) {
  // Each watch lags by itself.
  const auto some = [&] { return at_most > 100 || world_.roll(2) == 0 ? at_most : 0; };
  deliver(world_.clusters, clusters_, some());
  deliver(world_.pools, pools_, some());
  deliver(world_.pods, pods_, some());
}

template <class T>
void Operator::write(Table<T>& table, kube::Store<T>& store, const std::string& name,
                     const std::function<void()>& effect) {
  const bool fails = world_.roll(100) < percent_of_writes_failing;
  if (!fails || world_.roll(2) == 0) effect();
  if (bug_ != Bug::TrustsTheWatchAlone || !std::is_same_v<T, Pod>) {
    const auto known = store.get({"", name});
    const auto live = table.find(name);
    if (known && (!live || live->meta.uid != known->meta.uid)) {
      store.removed(known->meta.key, known->meta.uid);
    }
    if (live) store.written(live);
  }
  if (fails) throw WriteFailed();
}

ClusterView Operator::view() const {
  ClusterView view{clusters_.all().at(0)};
  for (const auto& pool : pools_.all()) {
    view.jobs[pool->spec.job] = {pool, pods_.owned_by(pool->spec.job)};
  }
  return view;
}

void Operator::reconcile_cluster() try {
  const auto seen = view();
  for (const auto& job : seen.cluster->spec.jobs) {
    const auto* existing = seen.pool(job.name);
    const auto spec = pool_spec(*seen.cluster, job, existing);
    if (existing != nullptr && existing->spec == spec) continue;
    write(world_.pools, pools_, job.name, [&] {
      const auto live = world_.pools.find(job.name);
      auto pool = live ? *live : api::Pool{.meta = {.key = {"", job.name}, .uid = job.name}};
      const int size = live && !job.replicas ? live->spec.replicas : spec.replicas;
      pool.spec = spec;
      pool.spec.replicas = size;
      ++pool.meta.generation;
      world_.pools.put(pool);
    });
  }
  const auto status = report(view(), {}, world_.now);
  if (status == seen.cluster->status) return;
  const auto& name = seen.cluster->meta.key.name;
  write(world_.clusters, clusters_, name,
        [&] { world_.clusters.edit(name, [&](api::Cluster& it) { it.status = status; }); });
} catch (WriteFailed) {  // NOLINT(bugprone-empty-catch): the next reconcile starts over.
}

std::optional<Snapshot> Operator::snapshot_of(const std::string& name) {
  Snapshot snapshot{.now = world_.now, .view = view(), .crashes = crashes_[name]};
  snapshot.job = *snapshot.view.cluster->spec.job(name);
  const auto* pool = snapshot.view.pool(name);
  if (pool == nullptr || pool->spec.job_hash != snapshot.job.hash) return std::nullopt;
  snapshot.revision = snapshot.job.pod_template;
  for (const auto& pod : snapshot.pods()) {
    if (!world_.busy.contains(pod->meta.uid) || bug_ == Bug::DrainsNobody) {
      snapshot.drained.insert(pod->meta.uid);
    }
  }
  return snapshot;
}

Plan Operator::plan_with_bug(Snapshot snapshot) const {
  if (bug_ == Bug::ExceedsMaxUnavailable) snapshot.job.rollout.max_unavailable = {3, false};
  if (bug_ == Bug::ExceedsMaxSurge) snapshot.job.rollout.max_surge.value *= 2;
  auto planned = plan(snapshot);
  if (bug_ == Bug::DrainsSurgePodsEarly && planned.actions.empty()) {
    for (const auto* pod : extra_pods(snapshot)) {
      if (pod->serving()) planned.actions.emplace_back(Drain{pod, snapshot.now});
    }
  }
  for (auto& action : planned.actions) {
    auto* removal = std::get_if<Delete>(&action);
    if (removal == nullptr) continue;
    if (bug_ == Bug::ForcesDeletions) removal->grace = Seconds(0);
    if (bug_ == Bug::DeletesOnStaleCache && removal->only_if_unchanged()) {
      removal->cause = Delete::Unwanted;
    }
  }
  std::erase_if(planned.actions, [&](const Action& action) {
    const auto* removal = std::get_if<Delete>(&action);
    return bug_ == Bug::WaitsForBrokenPods && removal != nullptr &&
           removal->cause == Delete::Broken;
  });
  if (bug_ == Bug::ForgetsToWake) planned.wake.reset();
  return planned;
}

std::optional<Time> Operator::reconcile_pool(const std::string& job) try {
  const auto seen = snapshot_of(job);
  if (!seen) return std::nullopt;
  auto& written = status_written_.try_emplace(job, world_.now).first->second;
  bool acting = false;
  const auto planner = [&](const Snapshot& snapshot) {
    world_.observe_group(snapshot);
    auto planned = plan_with_bug(snapshot);
    acting = !planned.actions.empty();
    return planned;
  };
  const auto write_status = [&](const api::PoolStatus& status) {
    if (bug_ == Bug::ActsBeforeStoring && acting) return;
    write(world_.pools, pools_, job,
          [&] { world_.pools.edit(job, [&](api::Pool& pool) { pool.status = status; }); });
    written = world_.now;
  };
  const auto act = [&](const Snapshot& snapshot, const std::vector<Action>& actions) {
    for (const auto& action : actions) perform(snapshot, action);
  };
  // A new pool's first status is put off, as it is while other clusters get their pods.
  const auto bound = written + PodsFirst::bound;
  const bool is_deferred = seen->pool().status.conditions.empty() && world_.now < bound;
  return step(*seen, seen->pool().status, written, {write_status, act, planner},
              is_deferred ? std::optional(bound) : std::nullopt);
} catch (WriteFailed) {
  return world_.now;
}

void Operator::perform(const Snapshot& snapshot, const Action& action) {
  if (const auto* create = std::get_if<Create>(&action)) {
    write(world_.pods, pods_, topology::hostname({snapshot.job.name, create->index}),
          [&] { world_.create(snapshot, *create); });
  } else if (const auto* drain = std::get_if<Drain>(&action)) {
    write(world_.pods, pods_, drain->pod->meta.key.name, [&] { world_.drain(snapshot, *drain); });
  } else {
    const auto& removal = std::get<Delete>(action);
    write(world_.pods, pods_, removal.pod->meta.key.name,
          [&] { world_.remove(snapshot, removal); });
    if (removal.cause == Delete::Crashed) ++crashes_[snapshot.job.name][removal.pod->index];
  }
}

void Operator::autoscale(const std::string& job, int wanted) try {
  const auto snapshot = snapshot_of(job);
  if (!snapshot || !snapshot->job.autoscaling || !snapshot->view.active()) return;
  auto pool = snapshot->pool();
  // A new operator has no recommendations yet.
  if (bug_ == Bug::KeepsEventsInMemory && recommendations_.empty()) pool.autoscaler.events.clear();
  const auto next =
      step(*snapshot->job.autoscaling, pool, {{wanted}}, recommendations_, world_.now);
  if (!next.must_store) return;
  const auto store = [&](const api::AutoscalerStatus& status) {
    bool stored = false;
    write(world_.pools, pools_, job, [&] {
      stored = world_.pools.find(job)->meta.version == pool.meta.version;
      if (stored) world_.pools.edit(job, [&](api::Pool& it) { it.autoscaler = status; });
    });
    return stored ? *world_.pools.find(job) : throw WriteFailed();
  };
  next.commit(store, [&](const api::Pool& stored, int replicas) {
    write(world_.pools, pools_, job, [&] { world_.rescale(stored, replicas); });
  });
} catch (WriteFailed) {  // NOLINT(bugprone-empty-catch): the next reconcile starts over.
}

}  // namespace tensor::controllers::simulation
