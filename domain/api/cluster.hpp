// Defines the TensorCluster custom resource as plain values, parses it, and encodes its status.
// crds/tensorclusters.yaml describes each field, and a test checks that the defaults match it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "domain/api/autoscaling.hpp"
#include "domain/api/condition.hpp"
#include "lib/kube/object.hpp"

namespace tensor::api {

inline constexpr kube::Resource clusters{"tensor-operator.dev/v1alpha1", "TensorCluster",
                                         "tensorclusters"};

// A change to this annotation of a cluster restarts its gateway.
inline constexpr const char* restart_annotation = "kubectl.kubernetes.io/restartedAt";
// A job's entry in spec.restartedAt enters its template, and so its revision, as this annotation.
inline constexpr const char* job_restart_annotation = "tensor-operator.dev/restarted-at";

inline constexpr const char* queue_label = "kueue.x-k8s.io/queue-name";
// Kueue puts every pod that names no queue into the LocalQueue of this name, if there is one.
inline constexpr const char* default_queue = "default";
inline constexpr const char* queue_priority_label = "kueue.x-k8s.io/priority-class";

enum class Runtime { Native, Custom };
enum class RestartPolicy { OnFailure, Always, Never, ExitCode };
enum class CleanPodPolicy { Running, All, None };

[[nodiscard]] inline const char* to_string(Runtime runtime) {
  return runtime == Runtime::Native ? "Native" : "Custom";
}

struct IntOrPercent {
  int value = 0;
  bool percent = false;
  bool operator==(const IntOrPercent&) const = default;
};

struct Rollout {
  bool on_delete = false;
  IntOrPercent max_unavailable{25, true};
  IntOrPercent max_surge;
  int partition = 0;
  Seconds min_ready{0};
  Seconds progress_deadline{600};
  bool auto_rollback = true;
  int history_limit = 10;
  bool operator==(const Rollout&) const = default;

  // These resolve maxUnavailable and maxSurge for a pool of this size. With no extra task, one must
  // be allowed down, or nothing could be replaced.
  [[nodiscard]] int allowed_down(int replicas, int extra = 0) const;
  [[nodiscard]] int allowed_extra(int replicas) const;
};

struct Job {
  std::string name;
  Runtime runtime = Runtime::Native;
  std::optional<int> replicas;
  std::optional<Autoscaling> autoscaling;
  bool elastic = true;  // If false, the job's tasks restart together.
  RestartPolicy restart_policy = RestartPolicy::OnFailure;
  Seconds drain{30};
  std::optional<Seconds> force_delete_after;
  std::string pod_template = "{}";  // This is canonical JSON.
  Rollout rollout;
  bool disruption_budget = true;
  std::optional<int> port;
  std::string hash;  // A hash of every field that the job's pool acts on.
  bool operator==(const Job&) const = default;

  [[nodiscard]] int initial_size() const;
  // Returns the job's share of the limit on tasks.
  [[nodiscard]] int reserved_size() const;
};

struct RunPolicy {
  bool all_workers = false;
  int backoff_limit = 6;
  std::optional<Seconds> active_deadline;
  CleanPodPolicy clean = CleanPodPolicy::Running;
  std::optional<Seconds> ttl;
  bool wait_for_evaluator = false;
  bool operator==(const RunPolicy&) const = default;
};

struct Gateway {
  bool enabled = true;
  int max_connections = 1024;
  int queue_length_limit = 50;
  std::string restarted_at;
  std::string pod_template = "{}";  // This is canonical JSON.
  bool operator==(const Gateway&) const = default;
};

// Says whether a cluster is encrypted. The CRD has no default, which would change running clusters.
struct Tls {
  bool enabled = false;     // The value in force, whatever its source.
  std::string secret_name;  // If this is empty, the operator makes the Secret.
  // What decided `enabled`: the spec, else the condition Encrypted. Until there is one, the
  // controllers go by the cluster's children.
  enum class Source { Spec, Status, Default } source = Source::Spec;
  bool operator==(const Tls&) const = default;
};

struct Federation {
  std::string name;
  std::string address;
  std::string service_type;
  bool overflow = false;
  bool operator==(const Federation&) const = default;
};

enum class PodGroupKind { Volcano, SchedulerPlugins };

struct Scheduling {
  PodGroupKind pod_group = PodGroupKind::Volcano;
  std::string scheduler_name;
  std::string queue;
  std::string priority_class;
  std::optional<int> min_available;
  std::string min_resources = "{}";  // This is JSON.
  std::optional<int> timeout_seconds;
  bool operator==(const Scheduling&) const = default;
};

struct ClusterSpec {
  int port = 2222;
  bool suspend = false;
  std::vector<Job> jobs;
  std::optional<RunPolicy> run;
  Gateway gateway;
  bool network_policy = true;
  std::string allow_from = "[]";  // This is JSON.
  Tls tls;
  std::optional<Federation> federation;
  std::optional<Scheduling> scheduling;
  // These two come from Kueue's labels on the cluster. Controllers fill in a default queue.
  std::string queue;
  std::string queue_priority;
  bool operator==(const ClusterSpec&) const = default;

  [[nodiscard]] const Job* job(const std::string& name) const;
  [[nodiscard]] bool has(Runtime runtime) const;
};

struct JobStatus {
  std::string name;
  int replicas = 0;
  int ready = 0;
  bool operator==(const JobStatus&) const = default;
};

struct SiteStatus {
  std::string name;
  std::string address;
  bool connected = false;
  int ready = 0;
  std::string message;  // This says why it is not connected.
  bool operator==(const SiteStatus&) const = default;
};

struct ClusterStatus {
  std::int64_t observed_generation = 0;
  std::vector<JobStatus> jobs;
  std::optional<Time> start_time;
  std::optional<Time> completion_time;
  int failures = 0;
  std::vector<SiteStatus> sites;
  Conditions conditions;
  bool operator==(const ClusterStatus&) const = default;
};

struct Cluster {
  kube::Meta meta;
  ClusterSpec spec;
  ClusterStatus status;

  [[nodiscard]] bool finished() const { return status.completion_time.has_value(); }
  [[nodiscard]] std::string tls_secret() const {
    return spec.tls.secret_name.empty() ? meta.key.name + "-tls" : spec.tls.secret_name;
  }
  [[nodiscard]] bool runs_gateway() const {
    return spec.gateway.enabled &&
           !(finished() && spec.run && spec.run->clean != CleanPodPolicy::None);
  }
};

// Parses a TensorCluster. It never throws, and an absent field takes its default.
[[nodiscard]] Cluster parse_cluster(const Json& object);
[[nodiscard]] Json status_json(const ClusterStatus& status);

// These read and write a list of sites, which has one form in a status and in a gateway's report.
[[nodiscard]] std::vector<SiteStatus> parse_sites(const Json& list);
[[nodiscard]] Json sites_json(const std::vector<SiteStatus>& sites);

}  // namespace tensor::api
