#pragma once

#include <map>
#include <set>

#include "domain/view/group.hpp"
#include "domain/view/settings.hpp"
#include "domain/view/view.hpp"

namespace tensor::controllers {

// Everything that one reconcile of a pool decides from.
struct Snapshot {
  Time now;
  // Only a Custom job needs the other jobs' pods.
  ClusterView view;
  api::Job job;
  std::string revision;            // Of the job's template.
  std::string template_error;      // Why that template cannot become a pod.
  std::string worker_image;        // This is the default image that the revision pins, if any.
  std::string newer_worker_image;  // This is set if the operator's default is another by now.
  // UIDs of draining pods that no client needs any more.
  std::set<std::string> drained;
  // How many pods in a row have crashed at each index.
  std::map<int, int> crashes;
  // Why the last attempt to make each index's pod failed.
  std::map<int, Problem> create_errors;
  std::optional<Problem> budget_problem;  // Why it has no PodDisruptionBudget.

  [[nodiscard]] const api::Pool& pool() const { return *view.jobs.at(job.name).pool; }
  [[nodiscard]] const Pods& pods() const { return view.jobs.at(job.name).pods; }
  // 0 for a job that is suspended, finished or removed.
  [[nodiscard]] int desired() const;
};

// An index that should have a running task.
struct Slot {
  int index = 0;
  const Pod* pod = nullptr;
};

// Highest index first. An index that has succeeded has no slot.
[[nodiscard]] std::vector<Slot> slots_of(const Snapshot& snapshot);

// The revision that a new pod at this index gets.
[[nodiscard]] const std::string& revision_for(const Snapshot& snapshot, int index);

// Whether the operator replaces this pod for its revision alone.
[[nodiscard]] bool is_outdated(const Snapshot& snapshot, const Pod& pod);

// When a serving pod starts to count as available. It has then been ready for minReadySeconds,
// and for `at_least`.
[[nodiscard]] Time available_at(const Snapshot& snapshot, const Pod& pod, Seconds at_least = {});

// How long a pod that has crashed before, or that has no probe of ours, must stay ready before
// it proves_revision for a new revision.
inline constexpr Seconds proving_time{10};

}  // namespace tensor::controllers
