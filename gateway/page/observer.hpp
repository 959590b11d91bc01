// Observer gathers the data of the gateway's live page, and is thread-safe. It always records
// sizes, but reads the API server and the tasks, on its own thread, only while the page is open.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "gateway/relay/load.hpp"
#include "lib/kube/object.hpp"
#include "lib/support/json_fwd.hpp"

namespace tensor::gateway {

// Returns a job's TensorPool, or for "" the TensorCluster. It may block, and may throw.
using ReadResource = std::function<Json(const std::string& job)>;
// Returns the operator's Lease, or null if there is none. It too may block, and may throw.
using ReadLease = std::function<Json(const kube::Key&)>;

class Observer {
 public:
  static constexpr auto interval = std::chrono::seconds(2);

  explicit Observer(ReadResource read_resource, ReadLease read_lease = nullptr);

  // Call this with each new membership, and before the other two.
  void follow(std::shared_ptr<const RoutingTable> table);
  // Call this every `interval`.
  void record(const Load& load);
  // Returns the page's JSON. A call shows that the page is open, and so starts the reads.
  [[nodiscard]] Json state(const Load& load);

 private:
  struct Reading {
    Monotonic::time_point taken;
    std::optional<double> cpu_seconds;  // Absent if the task did not respond.
    std::optional<double> cores;        // Absent until there are two readings.
    double in_flight = 0;
  };
  struct Sample {
    Time time;
    int ready = 0;
    int wanted = 0;
    std::int64_t pending = 0;
    std::optional<double> cores;
  };

  void run(const std::stop_token& stop);
  void read_statuses(const topology::Membership& membership);
  [[nodiscard]] bool is_operator_running(const std::string& lease);
  void read_tasks(const topology::Membership& membership);
  [[nodiscard]] bool watched() const;

  ReadResource read_resource_;
  ReadLease read_lease_;
  // Only the observer's thread uses these two: the Lease's last renewal, and when that changed.
  std::optional<Time> renewed_;
  Monotonic::time_point renewal_seen_;
  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::shared_ptr<const RoutingTable> table_;
  std::optional<Monotonic::time_point> last_watched_;
  std::map<std::string, std::deque<Sample>> history_;
  std::map<TaskIncarnation, Reading> readings_;
  std::string statuses_ = "{}";
  Monotonic::time_point read_at_;
  std::jthread thread_;  // Declared last, so that it ends first.
};

}  // namespace tensor::gateway
