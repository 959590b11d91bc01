#include "domain/view/view.hpp"

#include <algorithm>

#include "lib/support/json.hpp"
#include "lib/support/text.hpp"

namespace tensor {
namespace {

// Returns how many items a job takes on: at its largest size, or at the size that it has room for.
int capacity(const ClusterView& view, const api::Job& job, int size) {
  const auto found = view.jobs.find(job.name);
  if (!view.active() || found == view.jobs.end()) return 0;
  const auto& [pool, pods] = found->second;
  std::int64_t tasks = job.autoscaling ? job.autoscaling->max_replicas : size;
  if (std::ranges::any_of(pods, &Pod::unschedulable) || std::ranges::any_of(pods, &Pod::queued) ||
      api::holds(pool->status.conditions, condition::degraded)) {
    tasks = std::ranges::count_if(pods, &Pod::serving);
  }
  api::Milli each = 1000;
  for (const auto& metric : job.autoscaling.value_or(api::Autoscaling()).metrics) {
    if (metric.source == api::MetricSource::External &&
        metric.type == api::TargetType::AverageValue) {
      each = std::min<api::Milli>(metric.target, 500'000'000);
    }
  }
  return static_cast<int>(tasks * each / 1000);
}

// A ConfigMap holds 1 MiB, so past this many causes in a job, tasks get only their state.
constexpr std::size_t max_causes = 40;

std::vector<topology::Note> notes_on(const Pods& pods) {
  std::map<int, const Pod*> noted;
  for (const auto& pod : pods) {
    if (pod->index >= 0 && !pod->leaving() && (pod->exit || !pod->problem.empty())) {
      noted[pod->index] = pod.get();
    }
  }
  std::vector<topology::Note> notes;
  for (const auto& [index, pod] : noted) {
    const bool succeeded = pod->exit && pod->exit->code == 0;
    topology::Note wanted{succeeded      ? "Succeeded"
                          : pod->exit    ? "Failed"
                          : pod->failing ? "Failing"
                          : pod->queued  ? "Queued"
                                         : "Waiting",
                          succeeded ? "" : head(pod->problem, 400)};
    const auto find = [&] {
      return std::ranges::find_if(notes, [&](const topology::Note& note) {
        return note.state == wanted.state && note.cause == wanted.cause;
      });
    };
    if (find() == notes.end() && notes.size() >= max_causes) wanted.cause.clear();
    const auto found = find();
    (found == notes.end() ? notes.emplace_back(wanted) : *found).indices.push_back(index);
  }
  return notes;
}

// Returns the paths where every task has a lasting volume. Pods may differ from their template.
std::vector<std::string> shared_volumes(const ClusterView& view, const api::Job& job) {
  if (job.runtime != api::Runtime::Native) return {};
  const auto found = view.jobs.find(job.name);
  if (found == view.jobs.end() || found->second.pods.empty()) {
    return lasting_mounts(parse_json(job.pod_template));
  }
  auto volumes = found->second.pods[0]->volumes;
  for (const auto& pod : found->second.pods) topology::keep_shared(volumes, pod->volumes);
  return volumes;
}

}  // namespace

const api::Pool* ClusterView::pool(const std::string& job) const {
  const auto found = jobs.find(job);
  return found == jobs.end() ? nullptr : found->second.pool.get();
}

int ClusterView::requested_size(const api::Job& job) const {
  return pool_spec(*cluster, job, pool(job.name)).replicas;
}

std::size_t ClusterView::count_pods() const {
  std::size_t count = 0;
  for (const auto& [name, job] : jobs) count += job.pods.size();
  return count;
}

topology::JobSizes ClusterView::sizes() const {
  topology::JobSizes sizes;
  int spare = topology::max_tasks;
  for (const auto& job : cluster->spec.jobs) {
    sizes[job.name] = std::min(requested_size(job), job.reserved_size());
    spare -= job.reserved_size();
  }
  // Tasks that already run come first, so that scaling one job never shrinks another.
  for (const bool incumbents : {true, false}) {
    for (const auto& job : cluster->spec.jobs) {
      const auto* existing = pool(job.name);
      if (existing == nullptr) continue;
      const int claim = incumbents ? std::min(requested_size(job), existing->status.desired)
                                   : requested_size(job);
      const int granted = std::clamp(claim - sizes[job.name], 0, std::max(spare, 0));
      sizes[job.name] += granted;
      spare -= granted;
    }
  }
  return sizes;
}

const api::Pool* ClusterView::settled_pool(const api::Job& job) const {
  const auto* found = pool(job.name);
  const bool settled = found != nullptr && found->spec.job_hash == job.hash &&
                       found->status.observed_generation == found->meta.generation;
  return settled ? found : nullptr;
}

topology::Membership current_membership(const ClusterView& view, const Settings& settings) {
  using topology::TaskState;
  const auto& cluster = *view.cluster;
  topology::Membership membership{.uid = cluster.meta.uid,
                                  .cluster = cluster.meta.key.name,
                                  .ns = cluster.meta.key.ns,
                                  .address_pattern = settings.addressing(cluster).pattern(),
                                  .port = cluster.spec.port,
                                  .suspended = cluster.spec.suspend,
                                  .lease = settings.leads_by_lease && cluster.spec.gateway.enabled
                                               ? settings.operator_name
                                               : ""};
  for (const auto& [name, size] : view.sizes()) {
    const auto& job = *cluster.spec.job(name);
    membership.jobs[name] = {.runtime = api::to_string(job.runtime),
                             .replicas = view.active() ? size : 0,
                             .port = job.port,
                             .capacity = cluster.spec.federation ? capacity(view, job, size) : 0,
                             .volumes = shared_volumes(view, job)};
  }
  for (const auto& [name, job] : view.jobs) {
    std::vector<std::pair<int, const Pod*>> listed;  // These sort faster than members.
    for (const auto& pod : job.pods) {
      if (pod->exit || pod->index < 0 || (pod->leaving() && !pod->running)) continue;
      listed.emplace_back(pod->index, pod.get());
    }
    if (membership.jobs.contains(name)) membership.jobs[name].notes = notes_on(job.pods);
    if (listed.empty()) continue;
    std::ranges::sort(listed);
    // A removed job has no spec left to say what it is, and clients must not take it for Native.
    if (cluster.spec.job(name) == nullptr && !listed[0].second->native) {
      membership.jobs[name].runtime = api::to_string(api::Runtime::Custom);
    }
    auto& tasks = membership.jobs[name].tasks;
    tasks.reserve(listed.size());
    for (const auto& [index, pod] : listed) {
      const auto state = pod->leaving()                   ? TaskState::Draining
                         : pod->ready && !pod->ip.empty() ? TaskState::Ready
                                                          : TaskState::Starting;
      tasks.push_back({index, pod->ip, state, topology::incarnation(pod->meta.uid, pod->restarts)});
    }
  }
  return membership;
}

api::PoolSpec pool_spec(const api::Cluster& cluster, const api::Job& job,
                        const api::Pool* existing) {
  // A job that was removed and is back starts afresh, whether or not its old pool has gone yet.
  const bool keeps_size = existing != nullptr && !existing->spec.job_hash.empty();
  return {
      .cluster = cluster.meta.key.name,
      .job = job.name,
      .replicas = job.replicas.value_or(keeps_size ? existing->spec.replicas : job.initial_size()),
      .pinned_replicas = job.replicas,
      .drain = job.drain,
      .job_hash = job.hash,
      .force_delete_after = job.force_delete_after};
}

}  // namespace tensor
