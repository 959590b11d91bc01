// Defines the labels, ports, object names and DNS names of a cluster, for every program. Users rely
// on them, so none may change.
#pragma once

#include <compare>
#include <map>
#include <string>

namespace tensor::topology {

inline constexpr const char* cluster_label = "tensor-operator.dev/cluster";
inline constexpr const char* job_label = "tensor-operator.dev/job";
inline constexpr const char* index_label = "tensor-operator.dev/index";
inline constexpr const char* revision_label = "tensor-operator.dev/revision";
inline constexpr const char* component_label = "tensor-operator.dev/component";

// Marks the headless Service of an encrypted cluster, as a record that survives a lost status.
inline constexpr const char* tls_annotation = "tensor-operator.dev/tls";

// Marks a run that the Python package has started, and names the cluster that the run uses.
inline constexpr const char* beside_label = "tensor-operator.dev/beside";
// These annotations of a gateway's Service tell the Python package how to make a run's pod.
inline constexpr const char* driver_image_annotation = "tensor-operator.dev/driver-image";
inline constexpr const char* pull_secret_annotation = "tensor-operator.dev/image-pull-secret";

// Names the job of parameter servers, which holds the variables that clients make.
inline constexpr const char* ps_job = "ps";
inline constexpr const char* main_container = "tensorflow";
inline constexpr int metrics_port = 9090;
inline constexpr int gateway_port = 8080;
// The gateway's second port, which serves only requests that name the cluster's UID. The Python
// package forwards to this one, as every user of its machine can connect to a forwarded port.
inline constexpr int keyed_port = 8079;
inline constexpr int max_tasks = 4000;
inline constexpr const char* record_method = "/tensor.Ops/Record";  // See ops.proto.
inline constexpr int max_recording_seconds = 30;
inline constexpr const char* tls_folder = "/etc/tensor-tls";
// The protocol in an encrypted task's ServerDef. A server without TLS refuses to start on it.
inline constexpr const char* tls_protocol = "grpc+tls";

struct TaskId {
  std::string job;
  int index = 0;
  auto operator<=>(const TaskId&) const = default;
};

// Maps each job to its number of tasks.
using JobSizes = std::map<std::string, int>;

[[nodiscard]] std::string pool_name(const std::string& cluster, const std::string& job);
[[nodiscard]] std::string pod_name(const std::string& cluster, const TaskId& task);
[[nodiscard]] std::string hostname(const TaskId& task);
[[nodiscard]] std::string membership_name(const std::string& cluster);
[[nodiscard]] std::string gateway_name(const std::string& cluster);
// Names the Service and the NetworkPolicy that open the gateway to other sites.
[[nodiscard]] std::string site_name(const std::string& cluster);

// Builds the DNS names of one cluster's tasks.
struct Addressing {
  std::string cluster;
  std::string ns;
  int port = 2222;
  std::string domain;                    // If empty, the resolver's search path completes the name.
  std::map<std::string, int> job_ports;  // These jobs have a port of their own.
  bool tls = false;

  [[nodiscard]] int port_of(const std::string& job) const;
  [[nodiscard]] std::string host(const TaskId& task) const;
  [[nodiscard]] std::string address(const TaskId& task) const;
  // Returns an address with {job} and {index} in it.
  [[nodiscard]] std::string pattern() const;
  // Returns what follows a task's hostname and its dot.
  [[nodiscard]] std::string subdomain() const;
  [[nodiscard]] std::string gateway_host() const;
};

}  // namespace tensor::topology
