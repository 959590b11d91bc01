// Reads the ops out of a worker's recording, and sums them up or lays them out in time. These are
// pure functions.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "lib/support/json_fwd.hpp"

namespace tensor::cli {

struct OpRun {
  std::string name;
  std::string type;
  std::string device;
  std::int64_t thread = 0;
  double start_us = 0;  // From the start of its own task's recording.
  double duration_us = 0;
};
using OpRuns = std::vector<OpRun>;

// `task` looks like /job:worker/task:0. Throws std::runtime_error if the bytes are no XSpace.
[[nodiscard]] OpRuns read_ops(const std::string& xspace, const std::string& task);

// These return lists of objects: one for each op and device, the costliest first, and one for each
// run, the earliest first.
[[nodiscard]] Json op_totals(const OpRuns& runs);
[[nodiscard]] Json op_log(OpRuns runs);

// Returns Chrome's trace format, which Perfetto opens.
[[nodiscard]] Json chrome_trace(const OpRuns& runs);

}  // namespace tensor::cli
