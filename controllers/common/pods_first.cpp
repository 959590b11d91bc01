#include "controllers/common/pods_first.hpp"

#include <algorithm>

namespace tensor::controllers {
namespace {

// Returns whether a pod runs, has ended, or has a reason for not running that a status should show.
bool needs_reporting(const Pod& pod) {
  return pod.running || pod.ready || !pod.problem.empty() || pod.exit || pod.leaving() ||
         pod.queued;
}

}  // namespace

bool is_untouched(const Pod& pod) {
  return !pod.is_gateway && pod.node.empty() && pod.ip.empty() && pod.gang.empty() &&
         !needs_reporting(pod);
}

void PodsFirst::observe(const api::Cluster& cluster, Time now) {
  if (is_new(cluster)) note(cluster.meta.key, now);
}

void PodsFirst::observe(const Pod& pod, Time now) {
  if (is_untouched(pod)) note({pod.meta.key.ns, pod.cluster}, now);
}

void PodsFirst::note(const kube::Key& cluster, Time now) {
  const std::lock_guard lock(mutex_);
  if (cluster != latest_) others_at_ = latest_at_;
  latest_ = cluster;
  latest_at_ = now;
}

std::optional<Time> PodsFirst::deferred_until(const api::Cluster& cluster, const Pods& pods,
                                              Time since, Time now) const {
  if (!is_new(cluster) ||
      std::ranges::any_of(pods, [](auto& pod) { return needs_reporting(*pod); })) {
    return std::nullopt;
  }
  const std::lock_guard lock(mutex_);
  const auto others = cluster.meta.key == latest_ ? others_at_ : latest_at_;
  const auto until = std::min<Time>(others + pause, since + bound);
  return now < until ? std::optional(until) : std::nullopt;
}

}  // namespace tensor::controllers
