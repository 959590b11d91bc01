#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "domain/api/quantity.hpp"
#include "domain/topology/names.hpp"
#include "lib/kube/object.hpp"

namespace tensor {

// Labels can be edited, and are repaired; these are what we go by.
inline constexpr const char* revision_annotation = "tensor-operator.dev/revision";
inline constexpr const char* runtime_annotation = "tensor-operator.dev/runtime";
inline constexpr const char* group_annotation = "tensor-operator.dev/group";
inline constexpr const char* drain_annotation = "tensor-operator.dev/drain-deadline";
inline constexpr const char* peers_annotation = "tensor-operator.dev/peers";
inline constexpr const char* await_peers_container = "await-peers";

// A task has ended, and the kubelet will not start it again.
struct Exit {
  int code = 0;
  std::string message;
  Time time;
  bool disrupted = false;  // Evicted or preempted, which is no fault of the program's.
};

struct MetricsEndpoint {
  int port = topology::metrics_port;
  std::string path = "/metrics";
};

// What we keep of a pod. Containers other than the task's own show only in `ready` and `problem`.
struct Pod {
  kube::Meta meta;
  std::string cluster;
  int index = -1;
  std::string revision;
  std::string group;
  bool native = true;
  bool labels_intact = true;

  std::string node;
  std::string ip;
  bool pending = false;
  bool running = false;
  bool ready = false;
  Time ready_since;
  int restarts = 0;
  std::optional<Exit> exit;
  bool sidecars_running = false;  // Although the task has ended.
  std::string problem;            // Why it is not ready, if it says.
  bool failing = false;           // The problem is an error, not a wait.

  std::optional<Time> drain_deadline;
  bool force_deleted = false;
  bool awaits_peers = false;
  std::string peers_hash;

  std::optional<api::Milli> cpu_request;
  std::optional<api::Milli> memory_request;
  MetricsEndpoint metrics;

  [[nodiscard]] bool leaving() const { return meta.deletion || drain_deadline; }
  [[nodiscard]] bool serving() const { return ready && !exit && !leaving(); }
};

using Pods = std::vector<std::shared_ptr<const Pod>>;

[[nodiscard]] Pod parse_pod(const Json& object);

// Of a Custom pod or template: its prometheus.io annotations, else its port named metrics.
[[nodiscard]] MetricsEndpoint metrics_endpoint(const Json& pod);

// The container named tensorflow, or null.
[[nodiscard]] const Json& task_container(const Json& pod);

}  // namespace tensor
