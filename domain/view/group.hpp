#pragma once

// What Custom tasks know of each other, and which of them restart together.

#include <optional>

#include "domain/view/view.hpp"

namespace tensor {

struct Group {
  // Empty for an elastic job. It changes with each restart and each change of size, and a pod
  // that carries another key must go.
  std::string key;
  std::vector<std::string> jobs;
  int size = 0;
};

// A fixed job is a group. Without parameter servers, the chief and the workers form one together,
// as they do under MultiWorkerMirroredStrategy.
[[nodiscard]] Group group_of(const ClusterView& view, const api::Job& job);

// The jobs that a task's TF_CONFIG lists in full.
[[nodiscard]] topology::JobSizes listed_jobs(const ClusterView& view, const api::Job& job);

// The tasks whose names must resolve before one of `job` starts. It may be among them.
[[nodiscard]] std::vector<topology::TaskId> awaited_tasks(const ClusterView& view,
                                                          const api::Job& job);

// What the await-peers container reads: "peers ps-0=10.0.0.7 worker-0=10.0.0.8". Absent until
// every awaited task has an address.
[[nodiscard]] std::optional<std::string> peer_addresses(const ClusterView& view,
                                                        const api::Job& job);

}  // namespace tensor
