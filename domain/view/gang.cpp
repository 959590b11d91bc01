#include "domain/view/gang.hpp"

#include <algorithm>

#include "lib/support/hash.hpp"

namespace tensor {
namespace {

std::vector<const Pod*> gang_pods(const ClusterView& view) {
  std::vector<const Pod*> pods;
  for (const auto& [name, seen] : view.jobs) {
    const auto* job = view.cluster->spec.job(name);
    if (job == nullptr || !is_in_gang(*job)) continue;
    for (const auto& pod : seen.pods) {
      if (!pod->leaving() && !pod->left_gang) pods.push_back(pod.get());
    }
  }
  return pods;
}

std::string group_prefix(const ClusterView& view) {
  const auto& [meta, spec, status] = *view.cluster;
  auto text = meta.uid + " " + spec.queue;
  for (const auto& [name, size] : view.sizes()) {
    if (is_in_gang(*spec.job(name))) text += " " + name + "=" + std::to_string(size);
  }
  return meta.key.name.substr(0, 40) + "-" + short_hash(text) + "-";
}

}  // namespace

bool is_in_gang(const api::Job& job) {
  return !job.elastic || (!job.autoscaling && (job.name == topology::ps_job ||
                                               job.name == "chief" || job.name == "master"));
}

topology::JobSizes gang_sizes(const ClusterView& view) {
  auto sizes = view.sizes();
  std::erase_if(sizes, [&](auto& job) { return !is_in_gang(*view.cluster->spec.job(job.first)); });
  for (auto& [name, size] : sizes) {
    if (const auto* pool = view.pool(name)) {
      const auto& succeeded = pool->status.run.succeeded;
      size -= static_cast<int>(std::distance(succeeded.begin(), succeeded.lower_bound(size)));
    }
  }
  return sizes;
}

int gang_size(const ClusterView& view) {
  int sum = 0;
  for (const auto& [name, size] : gang_sizes(view)) sum += size;
  return sum;
}

std::string kueue_group(const ClusterView& view) {
  const auto prefix = group_prefix(view);
  for (const auto* pod : gang_pods(view)) {
    if (pod->gang.starts_with(prefix)) return pod->gang;
    if (pod->gang.empty() && !pod->exit) return "";
  }
  return prefix + std::to_string(gang_size(view));
}

bool is_of_old_gang(const ClusterView& view, const Pod& pod) {
  return !pod.gang.empty() && !view.cluster->spec.queue.empty() &&
         !pod.gang.starts_with(group_prefix(view));
}

bool is_gang_admitted(const ClusterView& view) {
  const auto pods = gang_pods(view);
  return std::ranges::none_of(pods, &Pod::queued) && std::ssize(pods) >= gang_size(view);
}

std::optional<Time> gang_queued_since(const ClusterView& view) {
  std::optional<Time> since;
  for (const auto* pod : gang_pods(view)) {
    if (!pod->queued && !pod->exit) return std::nullopt;
    if (pod->queued) since = std::max(since.value_or(Time()), pod->meta.created);
  }
  return since;
}

}  // namespace tensor
