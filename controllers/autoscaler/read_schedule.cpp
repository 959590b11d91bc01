#include "controllers/autoscaler/read_schedule.hpp"

#include <algorithm>
#include <iterator>

namespace tensor::controllers {
namespace {

constexpr std::size_t sentinel_count = 32;
// A reading has moved if it changes by this share of its target: half the HPA's usual tolerance.
constexpr double share_of_target = 0.05;

bool is_sentinel(const Pod& pod, std::size_t pool_size) {
  // An odd step does not fall in with tasks that come in pairs or fours.
  const auto step = pool_size / sentinel_count | 1U;
  return pool_size <= ReadSchedule::largest_small_pool || pod.index % step == 0;
}

}  // namespace

Pods ReadSchedule::sentinels(const Pods& pods) {
  Pods chosen;
  std::ranges::copy_if(pods, std::back_inserter(chosen),
                       [&](const auto& pod) { return is_sentinel(*pod, pods.size()); });
  return chosen;
}

Pods ReadSchedule::others(const api::Job& job, const Pods& pods, const Readings& readings,
                          Time now) {
  const auto watched = sentinels(pods);
  if (watched.size() == pods.size()) return {};
  auto level = propose(job, static_cast<int>(watched.size()), watched, readings, now);
  if (has_moved(job, level)) {
    level_ = std::move(level);
    full_rounds_left_ = Series::samples_kept;  // Until then, a rate reaches back before the change.
  }
  const bool reads_all = full_rounds_left_ > 0;
  full_rounds_left_ -= reads_all ? 1 : 0;
  turn_ = (turn_ + 1) % rounds_per_turn;

  Pods chosen;
  std::ranges::copy_if(pods, std::back_inserter(chosen), [&](const auto& pod) {
    if (is_sentinel(*pod, pods.size())) return false;
    if (reads_all || pod->index % rounds_per_turn == turn_) return true;
    const auto known = readings.tasks.find(pod->meta.uid);
    return known == readings.tasks.end() || known->second.samples.size() < 2 ||
           known->second.restarts != pod->restarts ||
           now - known->second.samples.back().time > Seconds(rounds_per_turn);
  });
  return chosen;
}

bool ReadSchedule::has_moved(const api::Job& job, const std::vector<hpa::Proposal>& level) const {
  if (level.size() != level_.size()) return true;
  for (std::size_t at = 0; at < level.size(); ++at) {
    const auto& metric = job.autoscaling->metrics[at];
    if (metric.source == api::MetricSource::External) continue;
    const auto change = static_cast<double>(std::abs(level[at].reading - level_[at].reading));
    if (!level[at].replicas || change > share_of_target * static_cast<double>(metric.target)) {
      return true;
    }
  }
  return false;
}

}  // namespace tensor::controllers
