#include "domain/view/group.hpp"

#include <algorithm>

#include "lib/support/hash.hpp"

namespace tensor {
namespace {

bool leads(const std::string& job) { return job == "chief" || job == "master"; }

// Returns whether `by` needs `peer`. Elastic workers come and go, and an evaluator works alone.
bool is_needed(const api::Job& peer, const api::Job& by) {
  if (peer.name == by.name) return true;
  return by.name != "evaluator" &&
         (!peer.elastic || peer.name == topology::ps_job || leads(peer.name));
}

}  // namespace

Group group_of(const ClusterView& view, const api::Job& job) {
  if (job.elastic) return {};
  const auto& spec = view.cluster->spec;
  const auto mirrored = [&](const api::Job& each) {
    return !each.elastic && spec.job(topology::ps_job) == nullptr &&
           (leads(each.name) || each.name == "worker");
  };
  Group group;
  std::string text;
  for (const auto& [name, size] : view.sizes()) {
    if (name != job.name && !(mirrored(job) && mirrored(*spec.job(name)))) continue;
    const auto* pool = view.pool(name);
    const int restarts = pool == nullptr ? 0 : pool->status.group.restarts;
    text += name + "=" + std::to_string(size) + "/" + std::to_string(restarts) + " ";
    group.jobs.push_back(name);
    group.size += size;
  }
  group.key = short_hash(text);
  return group;
}

topology::JobSizes listed_jobs(const ClusterView& view, const api::Job& job) {
  auto sizes = view.sizes();
  if (job.elastic) {
    std::erase_if(sizes, [&](const auto& entry) {
      return entry.first == job.name || (entry.first != topology::ps_job && !leads(entry.first));
    });
  }
  // ParameterServerStrategy waits for every listed task to answer, and an evaluator serves nothing.
  if (job.name != "evaluator") sizes.erase("evaluator");
  return sizes;
}

std::vector<topology::TaskId> awaited_tasks(const ClusterView& view, const api::Job& job) {
  std::vector<topology::TaskId> tasks;
  for (auto [name, size] : listed_jobs(view, job)) {
    // Capacity that may never be found must not hold a task up.
    if (const auto& autoscaling = view.cluster->spec.job(name)->autoscaling) {
      size = std::min(size, autoscaling->min_replicas);
    }
    const auto* pool = view.pool(name);
    for (int index = 0; index < size; ++index) {
      if (pool == nullptr || !pool->status.run.succeeded.contains(index)) {
        tasks.push_back({name, index});
      }
    }
  }
  return tasks;
}

std::optional<std::string> peer_addresses(const ClusterView& view, const api::Job& job,
                                          bool needed_only) {
  std::map<topology::TaskId, std::string> addresses;
  for (const auto& [name, seen] : view.jobs) {
    const auto* peer = view.cluster->spec.job(name);
    if (peer == nullptr) continue;
    const auto key = group_of(view, *peer).key;
    for (const auto& pod : seen.pods) {
      if (pod->ip.empty() || pod->leaving() || pod->exit) continue;
      if (key.empty() || pod->group == key) addresses[{name, pod->index}] = pod->ip;
    }
  }
  std::string text = "peers";
  for (const auto& task : awaited_tasks(view, job)) {
    if (addresses.contains(task)) {
      text += " " + topology::hostname(task) + "=" + addresses[task];
    } else if (!needed_only || is_needed(*view.cluster->spec.job(task.job), job)) {
      return std::nullopt;
    }
  }
  return text;
}

}  // namespace tensor
