// RoutingTable maps the addresses that a caller may name to where the gateway dials: a task of its
// own, or another site's gateway. It never changes once built, so threads may share it.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "domain/api/cluster.hpp"
#include "domain/topology/membership.hpp"
#include "lib/support/json_fwd.hpp"

namespace tensor::gateway {

// Names one process of a task. After a restart, the task has another incarnation.
struct TaskLife {
  topology::TaskId id;
  std::string incarnation;
  auto operator<=>(const TaskLife&) const = default;
};

struct Destination {
  TaskLife task;   // This is empty for a port at which tasks call a client back.
  std::string ip;  // This is empty until the pod has one.
  int port = 0;
  std::string server_name;  // If set, `ip` is another site's gateway, which dials this in turn.
  std::string target;       // The table finds it under this.
  bool operator==(const Destination&) const = default;
};

// Holds what the gateway knows of another site.
struct Peer {
  topology::Site site;
  int slot = 0;    // Its tasks' indices are raised by this many times the limit on tasks.
  std::string ip;  // This is its gateway's.
  int port = 0;
  std::optional<topology::Membership> membership;  // It is kept for a while after a site is lost.
  std::string problem;                             // This says why it is not connected.
  bool operator==(const Peer&) const = default;

  [[nodiscard]] bool connected() const { return membership && problem.empty(); }
};

class RoutingTable {
 public:
  // `changes` counts the changes of the peers, so that the generation moves with them too.
  explicit RoutingTable(topology::Membership membership, std::vector<Peer> peers = {},
                        std::int64_t changes = 0, std::string pod_ip = "");

  // Takes a member's address or its endpoint.
  [[nodiscard]] std::optional<Destination> find(const std::string& target) const;
  [[nodiscard]] bool still_has(const Destination& destination) const;
  [[nodiscard]] std::vector<Destination> native_tasks() const;

  // Returns what every task of the federation, if there is one, calls a port at this site.
  [[nodiscard]] std::string endpoint(const std::string& ip, int port) const;
  // Returns the index under which clients here know a peer's task, if they know it.
  [[nodiscard]] std::optional<int> index_of(const Peer& peer, const topology::TaskId& task) const;

  // The first lists this site's tasks, and the second every site's, as clients know them.
  [[nodiscard]] const topology::Membership& membership() const { return membership_; }
  [[nodiscard]] const topology::Membership& joined() const { return joined_; }
  [[nodiscard]] const std::vector<Peer>& peers() const { return peers_; }
  [[nodiscard]] std::vector<api::SiteStatus> sites() const;
  // Returns the body for GET /v1/membership.
  [[nodiscard]] const std::string& document() const { return document_; }

 private:
  void add_own(Json& jobs);
  void add_peer(const Peer& peer, Json& jobs);

  topology::Membership membership_;
  topology::Membership joined_;
  std::vector<Peer> peers_;
  std::string pod_ip_;
  std::string site_with_ps_;  // This is empty unless it is a peer.
  std::unordered_map<std::string, Destination> targets_;
  std::string document_;
};

}  // namespace tensor::gateway
