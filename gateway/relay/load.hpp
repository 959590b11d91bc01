#pragma once

// Clients' reports, and what the operator learns from them.

#include <chrono>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "gateway/relay/routing_table.hpp"
#include "lib/support/clock.hpp"

namespace tensor::gateway {

inline constexpr auto report_lifetime = std::chrono::seconds(15);

struct Report {
  std::map<std::string, std::int64_t> pending;  // Queued and running items, by job.
  std::set<TaskLife> released;                  // Draining tasks that the client is done with.
  Monotonic::time_point received;
};

// Reads {"pending": {"worker": 12}, "released": [["worker", 3, "abcd1234-0"]]}, or says what is
// wrong with it. Jobs that the cluster lacks are left out.
[[nodiscard]] std::variant<Report, std::string> parse_report(std::string_view text,
                                                             const topology::Membership& membership,
                                                             Monotonic::time_point now);

struct Load {
  std::map<std::string, std::int64_t> pending;  // Has every job.
  std::set<TaskLife> released;                  // By every client whose report has not expired.
};

[[nodiscard]] Load total_load(const std::vector<const Report*>& reports,
                              const topology::Membership& membership, Monotonic::time_point now);

// The answer to GET /v1/load.
[[nodiscard]] std::string load_json(const Load& load, const std::string& cluster_uid);

}  // namespace tensor::gateway
