// Computes a TensorCluster's status and conditions from its pools, for the cluster controller.
// These are pure functions.
#pragma once

#include "controllers/federation/records.hpp"
#include "domain/view/view.hpp"

namespace tensor::controllers {

// Holds a cluster's place in its federation: `joined` for its membership, the rest for its status.
struct FederationStatus {
  std::optional<topology::Federation> joined;
  std::vector<api::SiteStatus> sites;
  std::optional<Problem> problem;
};

// Completes the findings with what was `published` and stored, until etcd and the gateway are read.
[[nodiscard]] FederationStatus federation_status(
    const api::Cluster& cluster, const std::string& site, const Findings& found,
    const std::optional<topology::Membership>& published);

// Says how ensuring the cluster's own objects went in this reconcile.
struct ChildrenStatus {
  std::vector<Problem> problems;
  bool gateway_ready = true;
  std::optional<Problem> gateway_problem;
  std::optional<FederationStatus> federation;
};

// Says why a gateway is not available, given its Deployment's ReplicaFailure message and its pods.
[[nodiscard]] std::optional<Problem> gateway_problem(const std::string& failure, const Pods& pods);

[[nodiscard]] api::ClusterStatus report(const ClusterView& view, const ChildrenStatus& children,
                                        Time now);

// Returns how long after the last write a status may wait. One costs the API server as much as
// three pods, so a `busy` operator creates pods before it reports that they are starting.
[[nodiscard]] Duration status_delay(const api::ClusterStatus& status,
                                    const api::ClusterStatus& stored, bool busy);

// Returns when a run's deadline or its time to live ends, if either is counting.
[[nodiscard]] std::optional<Time> next_deadline(const api::Cluster& cluster);

}  // namespace tensor::controllers
