// Reduces a Kubernetes pod to the few fields that the controllers and the CLI decide by, which
// keeps the informer's cache small. These are plain values and pure functions.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "domain/api/quantity.hpp"
#include "domain/topology/names.hpp"
#include "lib/kube/object.hpp"

namespace tensor {

// The controllers record a pod's facts in these annotations, and not in labels, which users edit.
inline constexpr const char* revision_annotation = "tensor-operator.dev/revision";
inline constexpr const char* runtime_annotation = "tensor-operator.dev/runtime";
inline constexpr const char* group_annotation = "tensor-operator.dev/group";
inline constexpr const char* drain_annotation = "tensor-operator.dev/drain-deadline";
inline constexpr const char* peers_annotation = "tensor-operator.dev/peers";
// Holds the metrics endpoint as PORT/PATH. Istio overwrites the prometheus.io annotations.
inline constexpr const char* metrics_annotation = "tensor-operator.dev/metrics";
inline constexpr const char* await_peers_container = "await-peers";
inline constexpr const char* tls_volume = "tensor-tls";

// Kueue and the gang schedulers know a pod's group by these.
inline constexpr const char* kueue_group_label = "kueue.x-k8s.io/pod-group-name";
inline constexpr const char* kueue_size_annotation = "kueue.x-k8s.io/pod-group-total-count";
inline constexpr const char* kueue_retry_annotation = "kueue.x-k8s.io/retriable-in-group";
inline constexpr const char* kueue_serving_annotation = "kueue.x-k8s.io/pod-group-serving";
inline constexpr const char* kueue_role_annotation = "kueue.x-k8s.io/role-hash";
// This is both the finalizer and the label of a pod that Kueue manages.
inline constexpr const char* kueue_managed = "kueue.x-k8s.io/managed";
// The role of a gang's member that has succeeded. Kueue ignores a role that its Workload lacks.
inline constexpr const char* finished_role = "finished";
inline constexpr const char* volcano_group_annotation = "scheduling.k8s.io/group-name";
inline constexpr const char* volcano_queue_annotation = "scheduling.volcano.sh/queue-name";
inline constexpr const char* plugins_group_label = "scheduling.x-k8s.io/pod-group";

// Describes the end of a task that the kubelet will not start again.
struct Exit {
  int code = 0;
  std::string message;
  Time time;
  bool disrupted = false;  // An eviction or a preemption is no fault of the program's.
};

struct MetricsEndpoint {
  int port = topology::metrics_port;
  std::string path = "/metrics";

  // Returns whether the path has .. in it, which could lead the API server's proxy out of the pod.
  [[nodiscard]] bool may_leave_pod() const;
};

// Holds what is cached of a pod. Most fields describe the task's own container.
struct Pod {
  kube::Meta meta;
  std::string cluster;
  bool is_gateway = false;
  int index = -1;
  std::string revision;
  std::string group;
  bool native = true;
  bool labels_intact = true;
  bool encrypted = false;            // Only a Native task has these two.
  std::vector<std::string> volumes;  // See lasting_mounts().

  std::string node;
  std::string ip;
  std::string node_ip;  // Only a gateway has this.
  bool pending = false;
  bool running = false;
  bool ready = false;
  Time ready_since;
  int restarts = 0;
  std::optional<Exit> exit;
  bool sidecars_running = false;  // Sidecars may run on after the task has ended.
  std::string problem;            // This says why the pod is not ready, if it is known.
  bool unschedulable = false;     // The scheduler has tried, and found no node.
  bool failing = false;           // The problem is an error, not a wait.

  bool queued = false;  // It waits behind a scheduling gate, or for its gang scheduler.
  Time scheduled;       // This is when it got its node.
  std::string queue;    // The name of its LocalQueue in Kueue.
  std::string gang;     // This names its pod group in Kueue.
  int gang_size = 0;
  bool left_gang = false;  // It has the finished_role.
  bool gang_closed = false;
  bool gated_by_kueue = false;
  bool held_by_kueue = false;

  std::optional<Time> drain_deadline;
  bool force_deleted = false;
  bool awaits_peers = false;
  std::string peers_hash;

  std::optional<api::Milli> cpu_request;
  std::optional<api::Milli> memory_request;
  MetricsEndpoint metrics;

  // Returns when its progress deadline starts to run, which leaves out any time in a queue.
  [[nodiscard]] Time trial_start() const { return std::max(meta.created, scheduled); }
  [[nodiscard]] bool leaving() const { return meta.deletion || drain_deadline; }
  [[nodiscard]] bool serving() const { return ready && !exit && !leaving(); }
};

using Pods = std::vector<std::shared_ptr<const Pod>>;

[[nodiscard]] Pod parse_pod(const Json& object);

// Returns where a pod serves metrics: by metrics_annotation, else by its or its template's
// prometheus.io annotations, else by its port named metrics.
[[nodiscard]] MetricsEndpoint metrics_endpoint(const Json& pod);

// Returns the paths at which a pod's or a template's task has a volume that outlives the pod.
[[nodiscard]] std::vector<std::string> lasting_mounts(const Json& pod);

// Returns the container named tensorflow, or null.
[[nodiscard]] const Json& task_container(const Json& pod);

}  // namespace tensor
