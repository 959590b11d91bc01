// Builds what `kubectl tensor status` prints, first as JSON and then as tables. These are pure
// functions: the command reads the cluster and its load.
#pragma once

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
  std::map<std::string, int> pending;     // By the job's name.
  std::string clients = "[]";             // JSON, as the gateway lists them.
  std::string runs = "[]";                // JSON, a run_report() for each.
  std::string failure;                    // Why some load is missing, if so.
};

// Says in a sentence why the job has the size that it has.
[[nodiscard]] std::string explain_size(const ClusterView& view, const api::Job& job, Time now);

[[nodiscard]] Json status_report(const ClusterView& view, const Load& load, Time now);

// Formats a report. Unless `wide`, a large job shows only some tasks, the troubled ones first.
[[nodiscard]] std::string status_text(const Json& report, bool wide, bool colour);

}  // namespace tensor::cli
