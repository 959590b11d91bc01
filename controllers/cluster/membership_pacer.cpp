#include "controllers/cluster/membership_pacer.hpp"

#include <algorithm>
#include <utility>

#include "controllers/common/pods_first.hpp"

namespace tensor::controllers {
namespace {

using topology::Member;
using topology::Membership;
using topology::TaskState;

struct Census {
  int wanted = 0;
  int tasks = 0;
  int addressed = 0;
  int ready = 0;
  std::size_t noted = 0;
};

Census census(const Membership& membership) {
  Census count;
  for (const auto& [name, job] : membership.jobs) {
    count.wanted += job.replicas;
    for (const auto& note : job.notes) count.noted += note.indices.size();
    for (const auto& task : job.tasks) {
      ++count.tasks;
      count.addressed += task.ip.empty() ? 0 : 1;
      count.ready += task.state == TaskState::Ready ? 1 : 0;
    }
  }
  return count;
}

// Returns whether a task that clients may be using has changed, or a task has started to drain.
bool loses_a_task(const Membership& published, const Membership& next) {
  const auto has_all = [](const Membership& from, const Membership& in, TaskState state) {
    return std::ranges::all_of(from.jobs, [&](const auto& entry) {
      const auto other = in.jobs.find(entry.first);
      return std::ranges::all_of(entry.second.tasks, [&](const Member& task) {
        if (task.state != state) return true;
        if (other == in.jobs.end()) return false;
        const auto& tasks = other->second.tasks;
        const auto found = std::ranges::lower_bound(tasks, task.index, {}, &Member::index);
        return found != tasks.end() && *found == task;
      });
    });
  };
  return !has_all(published, next, TaskState::Ready) ||
         !has_all(next, published, TaskState::Draining);
}

}  // namespace

Time MembershipPacer::due(const Membership& published, const Membership& next, Time now) {
  const auto before = census(published);
  const auto after = census(next);
  const bool grew = after.ready > before.ready;
  const bool replaced = grew && before.ready < std::min(most_ready_, after.wanted);
  const bool grew_enough = after.ready * 4 >= before.ready * 5 || after.ready == after.wanted;
  if (replaced || (grew && grew_enough) || after.wanted != before.wanted ||
      loses_a_task(published, next)) {
    return now;
  }
  const int progress = after.tasks + after.addressed + after.ready;
  if (std::exchange(last_progress_, progress) != progress) last_change_ = now;
  if (!first_change_) first_change_ = now;
  const Duration settling(100 + after.tasks / 4);
  const auto latest = *first_change_ + 20 * settling;
  // A pause in the making of pods is no reason to write, as more are sure to follow.
  const bool only_being_made = before.tasks < after.tasks && after.tasks < after.wanted &&
                               after.addressed == before.addressed && !grew &&
                               after.noted == before.noted;
  return only_being_made ? latest : std::min(last_change_ + settling, latest);
}

void MembershipPacer::published(const Membership& membership) {
  const auto count = census(membership);
  most_ready_ = std::min(std::max(most_ready_, count.ready), count.wanted);
  first_change_.reset();
}

Duration reconcile_delay(const Pod& pod) {
  // Its pool's status usually changes much sooner, which wakes the cluster too.
  return is_untouched(pod) ? Seconds(5) : Duration();
}

}  // namespace tensor::controllers
