// Snapshot holds all the inputs of one reconcile of a pool, so that advance(), plan() and report()
// can be pure. The functions here answer the questions that those three share.
#pragma once

#include <map>
#include <set>

#include "controllers/common/outages.hpp"
#include "domain/view/group.hpp"
#include "domain/view/settings.hpp"
#include "domain/view/view.hpp"

namespace tensor::controllers {

struct Snapshot {
  Time now;
  // Only a Custom or a queued job needs the other jobs' pods.
  ClusterView view;
  api::Job job;
  std::string revision;            // This is the hash of the job's template.
  std::string template_error;      // This says why that template cannot become a pod.
  std::string worker_image;        // This is the default image that the revision pins, if any.
  std::string newer_worker_image;  // This is set if the operator's default is another by now.
  // These are the UIDs of draining pods that no client needs any more.
  std::set<std::string> drained;
  // This counts the pods in a row that have crashed at each index.
  std::map<int, int> crashes;
  // This says why the last attempt to create each index's pod failed.
  std::map<int, Problem> create_errors;
  std::optional<Problem> pod_error;  // The server refuses to patch or delete a pod.
  std::string template_reason = reason::invalid_template;
  bool awaits_policy = false;  // The NetworkPolicy that must protect its pods is missing.
  std::optional<Problem> budget_problem;  // This says why there is no PodDisruptionBudget.
  std::vector<Outage> outages;

  [[nodiscard]] const api::Pool& pool() const { return *view.jobs.at(job.name).pool; }
  [[nodiscard]] const Pods& pods() const { return view.jobs.at(job.name).pods; }
  // Returns the wanted size, which is 0 for a job that is suspended, finished or removed.
  [[nodiscard]] int desired() const;
  // Returns how many indices past those a rollout may use.
  [[nodiscard]] int surge() const;
};

// A slot is an index that should have a running task, with its pod if there is one.
struct Slot {
  int index = 0;
  const Pod* pod = nullptr;
};

// Returns the slots, highest index first. An index that has succeeded has none.
[[nodiscard]] std::vector<Slot> slots_of(const Snapshot& snapshot);

// Returns the pods at the indices that a rollout may use, and which are not leaving, highest first.
[[nodiscard]] std::vector<const Pod*> extra_pods(const Snapshot& snapshot);

// Returns the slots' pods and the extra ones, but for those that are leaving or queued. These are
// the ones that a progress deadline runs for.
[[nodiscard]] std::vector<const Pod*> pods_on_trial(const Snapshot& snapshot);

// Returns whether the job makes no pod for now, as its quota must go to the gang first.
[[nodiscard]] bool awaits_gang(const Snapshot& snapshot);

// Returns the revision that a new pod at this index gets.
[[nodiscard]] const std::string& revision_for(const Snapshot& snapshot, int index);

// Returns whether the operator replaces this pod for its revision alone.
[[nodiscard]] bool is_outdated(const Snapshot& snapshot, const Pod& pod);

// Returns when a serving pod starts to count as available. It has then been ready for
// minReadySeconds, and for `at_least`.
[[nodiscard]] Time available_at(const Snapshot& snapshot, const Pod& pod, Seconds at_least = {});

// Returns when progressDeadlineSeconds have passed since `start`, outages aside.
[[nodiscard]] Time deadline_from(const Snapshot& snapshot, Time start);

// A pod that has crashed before, or that has no probe of ours, must stay ready for this long
// before it shows that a new revision works.
inline constexpr Seconds proving_time{10};

}  // namespace tensor::controllers
