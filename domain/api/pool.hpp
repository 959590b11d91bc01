// Defines the TensorPool custom resource, which the operator creates for each job of a cluster, as
// plain values, and parses and encodes it. crds/tensorpools.yaml describes each field.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "domain/api/condition.hpp"
#include "lib/kube/object.hpp"

namespace tensor::api {

inline constexpr kube::Resource pools{"tensor-operator.dev/v1alpha1", "TensorPool", "tensorpools"};

struct PoolSpec {
  std::string cluster;
  std::string job;
  int replicas = 1;
  std::optional<int> pinned_replicas;
  Seconds drain{30};
  std::string job_hash;
  std::optional<Seconds> force_delete_after;
  bool operator==(const PoolSpec&) const = default;
};

struct RolloutState {
  std::string current_revision;
  std::string update_revision;
  std::optional<Time> waiting_since;
  int available_before = 0;
  std::string failure;
  bool operator==(const RolloutState&) const = default;
};

struct GroupState {
  int restarts = 0;
  std::string formed;
  bool operator==(const GroupState&) const = default;
};

struct TaskFailure {
  int index = 0;
  int exit_code = 0;
  std::string message;
  Time time;
  bool fatal = false;
  bool operator==(const TaskFailure&) const = default;
};

struct RunState {
  std::set<int> succeeded;
  int failures = 0;
  std::set<std::string> counted_pods;
  std::optional<TaskFailure> last_failure;
  std::string group;  // In a fixed job, `succeeded` counts only while the group has this key.
  bool operator==(const RunState&) const = default;
};

// Holds the part of a pool's status that the pool controller writes.
struct PoolStatus {
  std::int64_t observed_generation = 0;
  int desired = 0;
  int replicas = 0;
  int ready = 0;
  int updated = 0;
  int draining = 0;
  std::string selector;
  std::string worker_image;
  std::string newer_worker_image;
  RolloutState rollout;
  GroupState group;
  RunState run;
  Conditions conditions;
  bool operator==(const PoolStatus&) const = default;
};

struct ScaleEvent {
  Time time;
  int from = 0;
  int to = 0;
  std::string reason;
  bool pending = false;
  bool operator==(const ScaleEvent&) const = default;
};

struct Reading {
  std::string name;
  std::string value;
  std::string target;
  bool operator==(const Reading&) const = default;
};

// Holds the autoscaler's part of the status, which has conditions only if the job has autoscaling.
struct AutoscalerStatus {
  int min_replicas = 0;
  int max_replicas = 0;
  int wanted = 0;
  std::string explanation;
  std::optional<Time> held_until;
  std::vector<Reading> readings;
  std::vector<ScaleEvent> events;
  Conditions conditions;
  bool waking = false;  // minReplicas was raised from 0, and the pool has yet to follow.
  bool operator==(const AutoscalerStatus&) const = default;
};

struct Pool {
  kube::Meta meta;
  PoolSpec spec;
  PoolStatus status;
  AutoscalerStatus autoscaler;
};

[[nodiscard]] Pool parse_pool(const Json& object);
[[nodiscard]] Json spec_json(const PoolSpec& spec);
[[nodiscard]] Json status_json(const PoolStatus& status);
[[nodiscard]] Json status_json(const AutoscalerStatus& status);

}  // namespace tensor::api
