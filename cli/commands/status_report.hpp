#pragma once

// What `status` shows, for programs and for people. No I/O.

#include <map>

#include "domain/view/view.hpp"

namespace tensor::cli {

struct TaskLoad {
  double cpu_cores = 0;
  double memory_bytes = 0;
  double inflight_requests = 0;
  double requests_per_second = 0;
};

struct Load {
  std::map<std::string, TaskLoad> tasks;  // By the pod's UID.
  std::map<std::string, int> pending;     // By job.
  std::string failure;                    // Why some of it is missing.
};

// Why the job has the size that it has.
[[nodiscard]] std::string explain_size(const ClusterView& view, const api::Job& job, Time now);

[[nodiscard]] Json status_report(const ClusterView& view, const Load& load, Time now);

// Unless `wide`, a large job shows only some of its tasks, the troubled ones first.
[[nodiscard]] std::string status_text(const Json& report, bool wide, bool colour);

}  // namespace tensor::cli
