// Works out which tasks of a `runtime: Custom` job (the user's own program) restart together, and
// which peers each waits for. The pool's planner and task_pod() call these pure functions.
#pragma once

#include <optional>

#include "domain/view/view.hpp"

namespace tensor {

struct Group {
  // This is empty for an elastic job. It changes with each restart and each change of size, and a
  // pod that carries another key must go.
  std::string key;
  std::vector<std::string> jobs;
  int size = 0;
};

// Returns the tasks that restart together with a job's. A job that is not elastic is one group.
// Without `ps`, the chief and the workers share one, as under MultiWorkerMirroredStrategy.
[[nodiscard]] Group group_of(const ClusterView& view, const api::Job& job);

// Returns the jobs that a task's TF_CONFIG lists in full.
[[nodiscard]] topology::JobSizes listed_jobs(const ClusterView& view, const api::Job& job);

// Returns the tasks whose names must resolve before one of `job` starts, itself included.
[[nodiscard]] std::vector<topology::TaskId> awaited_tasks(const ClusterView& view,
                                                          const api::Job& job);

// Returns what the await-peers container reads, as in "peers ps-0=10.0.0.7 worker-0=10.0.0.8",
// once every awaited task has an address. `needed_only` excuses those that `job` can work without.
[[nodiscard]] std::optional<std::string> peer_addresses(const ClusterView& view,
                                                        const api::Job& job, bool needed_only);

}  // namespace tensor
