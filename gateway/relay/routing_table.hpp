// RoutingTable maps the addresses that a CONNECT request may name to the IPs of a cluster's tasks.
// One is built for each membership, and never changes, so threads may share it.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "domain/topology/membership.hpp"

namespace tensor::gateway {

// Names one process of a task. After a restart, the task has another incarnation.
struct TaskLife {
  topology::TaskId id;
  std::string incarnation;
  auto operator<=>(const TaskLife&) const = default;
};

struct Destination {
  TaskLife task;
  std::string ip;  // This is empty until the pod has one.
  bool operator==(const Destination&) const = default;
};

class RoutingTable {
 public:
  explicit RoutingTable(topology::Membership membership);

  // Takes a member's address or its IP, each with its job's port.
  [[nodiscard]] std::optional<Destination> find(const std::string& target) const;
  [[nodiscard]] bool still_has(const Destination& destination) const;

  [[nodiscard]] const topology::Membership& membership() const { return membership_; }
  // Returns the body for GET /v1/membership.
  [[nodiscard]] const std::string& document() const { return document_; }

 private:
  topology::Membership membership_;
  std::unordered_map<std::string, Destination> targets_;
  std::string document_;
};

}  // namespace tensor::gateway
