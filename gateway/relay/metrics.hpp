// Writes the gateway's Prometheus metrics for GET /metrics. These are pure functions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "gateway/activity/activity.hpp"
#include "gateway/relay/load.hpp"

namespace tensor::gateway {

struct RelayCounts {
  std::size_t connections = 0;
  std::size_t queued = 0;
  // These count how CONNECT requests ended.
  std::uint64_t opened = 0;
  std::uint64_t forbidden = 0;
  std::uint64_t overloaded = 0;
  std::uint64_t unreachable = 0;

  std::uint64_t evicted = 0;
  std::uint64_t resumed = 0;
  std::uint64_t refused = 0;  // Callers that showed no certificate of the cluster.
};

[[nodiscard]] std::string metrics_text(const RelayCounts& relay, std::size_t clients,
                                       const Load& load);
[[nodiscard]] std::string metrics_text(const Activity& activity, Time now);

}  // namespace tensor::gateway
