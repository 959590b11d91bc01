// Encodes and parses the ConfigMap in which the operator lists the tasks for the gateway. Each task
// is a JSON array, so that thousands fit.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "domain/topology/names.hpp"
#include "lib/support/json_fwd.hpp"

namespace tensor::topology {

inline constexpr const char* membership_key = "membership.json";
inline constexpr const char* cluster_spec_key = "cluster.json";

enum class TaskState { Starting, Ready, Draining };
[[nodiscard]] std::string_view to_string(TaskState state);

struct Member {
  int index = 0;
  std::string ip;  // The pod's IP, which is empty until it has one.
  TaskState state = TaskState::Starting;
  std::string incarnation;  // Identifies one life of the task's process.
  bool operator==(const Member&) const = default;
};

// Says why some tasks are not ready, or how they ended. Tasks with one cause share a note.
struct Note {
  std::string state;  // This is Failing, Queued, Waiting, Failed or Succeeded.
  std::string cause;
  std::vector<int> indices;
  bool operator==(const Note&) const = default;
};

struct JobMembers {
  std::string runtime = "Native";
  int replicas = 0;           // The size that the job should have.
  std::vector<Member> tasks;  // These are sorted by index.
  std::optional<int> port;    // This is set if the job has a port of its own.
  // How many pending items the job takes on before work overflows to another site.
  int capacity = 0;
  std::vector<Note> notes;
  std::vector<std::string> volumes;  // The paths at which every task mounts a lasting volume.
  bool operator==(const JobMembers&) const = default;
};

// Names another site's TensorCluster, and where its gateway is reached.
struct Site {
  std::string name;
  std::string uid;
  std::string address;
  bool operator==(const Site&) const = default;
};

struct Federation {
  std::string name;
  std::string site;
  bool overflow = false;
  std::vector<Site> others;
  bool operator==(const Federation&) const = default;
};

struct Membership {
  std::string uid;
  std::int64_t generation = 0;
  std::string cluster;
  std::string ns;
  std::string address_pattern;
  int port = 0;
  std::map<std::string, JobMembers> jobs;
  std::optional<Federation> federation;
  bool suspended = false;
  std::string lease;  // The operator's Lease, as NAMESPACE/NAME, which shows if it runs.
  bool operator==(const Membership&) const = default;

  [[nodiscard]] int port_of(const std::string& job) const;
  [[nodiscard]] std::string address(const TaskId& task) const;
};

[[nodiscard]] std::string incarnation(std::string_view pod_uid, int restarts);

// Removes the volumes that `others` lacks.
void keep_shared(std::vector<std::string>& volumes, const std::vector<std::string>& others);

[[nodiscard]] Json notes_json(const std::vector<Note>& notes);
[[nodiscard]] std::string membership_json(const Membership& membership);
[[nodiscard]] std::optional<Membership> parse_membership(std::string_view text);

// Returns a TensorFlow ClusterSpec of the ready tasks. A job that has none is left out.
[[nodiscard]] std::string cluster_spec_json(const Membership& membership);

}  // namespace tensor::topology
