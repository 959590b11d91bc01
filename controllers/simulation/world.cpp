#include "controllers/simulation/world.hpp"

namespace tensor::controllers::simulation {
namespace {

void require(bool holds, const char* otherwise) {
  if (!holds) throw Violation(otherwise);
}

}  // namespace

void World::observe_group(const Snapshot& snapshot) {
  const auto key = group_of(snapshot.view, snapshot.job).key;
  std::erase_if(succeeded_, [&](const auto& entry) {
    return entry.first.starts_with(snapshot.job.name + "-") && entry.second != key;
  });
}

std::shared_ptr<const Pod> World::create(const Snapshot& snapshot, const Create& action) {
  const auto& job = snapshot.job;
  const auto name = topology::hostname({job.name, action.index});
  if (pods.find(name)) return nullptr;
  require(!orphans_.contains(name), "two live pods for one index");
  require(!cluster().finished(), "a finished run was started again");
  require(action.index < snapshot.desired() + job.rollout.max_surge.value,
          "more were added than maxSurge");
  const auto group = group_of(snapshot.view, job);
  require(!succeeded_.contains({name, group.key}), "a task that had succeeded ran again");
  for (const auto& [other, pod] : pods.objects) {
    require(job.elastic || pod->group == group.key || pod->exit,
            "a member of a new group met one of the old");
  }
  return pods.put({.meta = {.key = {"", name},
                            .uid = std::to_string(pods.version),
                            .created = now,
                            .owner_uid = job.name},
                   .index = action.index,
                   .revision = action.revision,
                   .group = group.key,
                   .native = job.runtime == api::Runtime::Native,
                   .pending = true});
}

void World::check_takedown(const Snapshot& snapshot, const Pod& pod) {
  const int desired = snapshot.desired();
  const int surge = snapshot.surge();
  if (pod.serving()) have_served_.erase(pod.meta.key.name);
  if (!pod.serving() || pod.index >= desired + surge || !snapshot.job.elastic) return;
  require(!snapshot.job.rollout.on_delete, "OnDelete took down a ready task");
  taken_down_.insert(pod.meta.key.name);
  int down = 0;
  for (int index = 0; index < desired; ++index) {
    down += taken_down_.contains(topology::hostname({snapshot.job.name, index})) ? 1 : 0;
  }
  for (int index = desired; index < desired + surge; ++index) {
    down -= have_served_.contains(topology::hostname({snapshot.job.name, index})) ? 1 : 0;
  }
  require(down <= snapshot.job.rollout.allowed_down(desired, surge),
          "more were taken down than maxUnavailable");
}

std::shared_ptr<const Pod> World::drain(const Snapshot& snapshot, const Drain& action) {
  const auto live = pods.find(action.pod->meta.key.name);
  if (!live || live->meta.uid != action.pod->meta.uid) return nullptr;
  check_takedown(snapshot, *live);
  return pods.edit(live->meta.key.name, [&](Pod& pod) { pod.drain_deadline = action.deadline; });
}

std::shared_ptr<const Pod> World::remove(const Snapshot& snapshot, const Delete& action) {
  const auto& seen = *action.pod;
  const auto& name = seen.meta.key.name;
  const auto live = pods.find(name);
  if (!live || live->meta.uid != seen.meta.uid) return nullptr;
  if (action.only_if_unchanged() && live->meta.version != seen.meta.version) return nullptr;
  check_takedown(snapshot, *live);
  if (seen.native && seen.ready && busy.contains(seen.meta.uid)) {
    require(seen.drain_deadline && now >= *seen.drain_deadline, "a busy task was not drained");
  }
  if (const auto& run = cluster().spec.run; run && seen.exit && !cluster().finished()) {
    const auto& stored = pools.find(snapshot.job.name)->status.run;
    if (seen.exit->code == 0) {
      succeeded_.emplace(name, seen.group);
      observe_group(snapshot);
    } else if (snapshot.job.elastic) {
      require(stored.counted_pods.contains(seen.meta.uid), "a failure went uncounted");
      require(++failures_replaced_ <= run->backoff_limit, "a run passed its backoffLimit");
    }
  }
  if (action.grace == Seconds(0)) {
    if (live->running) orphans_.insert(name);
    pods.put(*live, /*deleted=*/true);
    return nullptr;
  }
  return pods.edit(name, [&](Pod& pod) { pod.meta.deletion = now + action.grace; });
}

void World::rescale(const api::Pool& pool, int replicas) {
  const auto& spec = *cluster().spec.job(pool.spec.job)->autoscaling;
  require(replicas >= spec.min_replicas && replicas <= spec.max_replicas, "a bound was passed");
  const int change = replicas - pool.spec.replicas;
  rescales_.emplace_back(now, change);
  const auto& policy = (change > 0 ? spec.up : spec.down).policies.at(0);
  int net = 0;
  for (const auto& [time, each] : rescales_) net += now - time < policy.period ? each : 0;
  require((change > 0 ? net : -net) <= policy.value, "a policy was exceeded");
  pools.edit(pool.meta.key.name, [&](api::Pool& stored) {
    stored.spec.replicas = replicas;
    ++stored.meta.generation;
  });
}

void World::run_kubelet(bool surely) {
  if (surely || roll(3) == 0) orphans_.clear();
  for (const auto& [name, live] : std::map(pods.objects)) {
    if (!surely && roll(3) != 0) continue;
    if (live->meta.deletion) {
      pods.put(*live, /*deleted=*/true);
    } else if (!live->exit && !live->ready && !live->failing) {
      pods.edit(name, [&](Pod& pod) {
        pod.pending = pod.failing = is_bad(pod.revision);
        pod.running = pod.ready = !pod.failing;
        pod.ready_since = now;
      });
      if (live->leaving() || is_bad(live->revision)) continue;
      taken_down_.erase(name);
      have_served_.insert(name);
    }
  }
}

void World::exit_task(const std::string& name, int code) {
  if (!pods.find(name)->running) return;
  pods.edit(name, [&](Pod& pod) {
    pod.ready = pod.running = false;
    const bool evicted = code == 137;
    if (evicted || (cluster().spec.run && !pod.native)) {
      pod.exit = {code, "", now, evicted && !cluster().spec.run};
    } else {
      ++pod.restarts;
    }
  });
}

void World::delete_pod(const std::string& name) {
  pods.edit(name, [&](Pod& pod) { pod.meta.deletion = now + Seconds(30); });
}

}  // namespace tensor::controllers::simulation
