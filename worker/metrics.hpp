// Writes the worker's Prometheus metrics for GET /metrics. Any thread may call it.
#pragma once

#include <string>

#include "worker/activity.hpp"

namespace tensor::worker {

// The text has this process's CPU time and memory as they are now.
[[nodiscard]] std::string metrics_text(const Activity::Reading& activity);

}  // namespace tensor::worker
