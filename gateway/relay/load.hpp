// Parses clients' reports of pending work and released tasks, and sums them for GET /v1/load, by
// which the operator scales and drains. These are pure functions.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "gateway/activity/activity.hpp"
#include "gateway/relay/routing_table.hpp"
#include "lib/support/clock.hpp"

namespace tensor::gateway {

inline constexpr std::int64_t max_pending = 1'000'000'000;

struct Report {
  std::map<std::string, std::int64_t> pending;  // Queued and running items, by job.
  std::set<TaskIncarnation> released;           // Draining tasks that it is done with.
  Monotonic::time_point received;
  // TensorFlow's id for the client's state on the tasks. Only a client that uses no port-forward
  // reports it, because only then does a closed connection show that it died.
  std::optional<std::uint64_t> context;
  // A pure client has not joined TensorFlow's cluster. No task calls it, so it is leased no port.
  bool is_pure = false;
  std::map<std::string, std::size_t> wants;  // How many tasks its trainings could use, by job.
};

// Reads {"pending": {"worker": 12}, "released": [["worker", 3, "abcd1234-0"]]}, or says what is
// wrong with it. Jobs that the cluster lacks are left out.
[[nodiscard]] std::variant<Report, std::string> parse_report(std::string_view text,
                                                             const topology::Membership& membership,
                                                             Monotonic::time_point now);

struct Load {
  std::map<std::string, std::int64_t> pending;  // Every job has an entry.
  std::set<TaskIncarnation> released;           // Tasks that all live clients are done with.
};

[[nodiscard]] Load total_load(const std::vector<const Report*>& reports,
                              const topology::Membership& membership, Monotonic::time_point now);

// Returns the body for GET /v1/load.
[[nodiscard]] std::string load_json(const Load& load, const std::string& cluster_uid,
                                    const std::vector<api::SiteStatus>& sites = {});

}  // namespace tensor::gateway
