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
struct TaskIncarnation {
  topology::TaskId id;
  std::string incarnation;
  auto operator<=>(const TaskIncarnation&) const = default;
};

struct Destination {
  TaskIncarnation task;  // Empty for a port at which tasks call a client back.
  std::string ip;        // Empty until the pod has one.
  int port = 0;
  std::string server_name;  // If set, `ip` is another site's gateway, which dials this in turn.
  std::string target;       // Its key in the table.
  bool operator==(const Destination&) const = default;
};

// Holds what the gateway knows of another site.
struct Peer {
  topology::Site site;
  int slot = 0;    // Clients here see its task i as slot * max_tasks + i.
  std::string ip;  // The address of its gateway.
  int port = 0;
  std::optional<topology::Membership> membership;  // Kept for a while after the site is lost.
  std::string problem;                             // Why it is not connected, if so.
  bool operator==(const Peer&) const = default;

  [[nodiscard]] bool connected() const { return membership && problem.empty(); }
};

class RoutingTable {
 public:
  // `changes` counts the changes of the peers, so that the generation moves with them too.
  explicit RoutingTable(topology::Membership membership, std::vector<Peer> peers = {},
                        std::int64_t changes = 0, std::string pod_ip = "");

  // Looks up a member's address or its endpoint.
  [[nodiscard]] std::optional<Destination> find(const std::string& target) const;
  [[nodiscard]] bool still_has(const Destination& destination) const;
  [[nodiscard]] std::vector<Destination> native_tasks() const;

  // Returns the HOST:PORT by which tasks reach a port at this site, from any site of a federation.
  [[nodiscard]] std::string endpoint(const std::string& ip, int port) const;
  // Returns the index under which clients here know a peer's task, if they know it.
  [[nodiscard]] std::optional<int> index_of(const Peer& peer, const topology::TaskId& task) const;

  // `membership` lists this site's tasks. `joined` lists every site's, as clients see them.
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
  std::string site_with_ps_;  // The peer whose `ps` clients use, if this site has none.
  std::unordered_map<std::string, Destination> targets_;
  std::string document_;
};

}  // namespace tensor::gateway
