// Lists a TensorCluster's children for the cluster controller and `kubectl tensor render`. It is
// pure. A child of a new kind also needs an informer in Caches and an RBAC rule in the chart.
#pragma once

#include <functional>

#include "domain/resources/gateway.hpp"
#include "domain/resources/objects.hpp"

namespace tensor {

// Says what one child should be. It is built on demand, because most reconciles change nothing.
struct DesiredObject {
  kube::Resource resource;
  std::string name;
  std::uint64_t inputs = 0;    // This changes whenever `make` would return something else.
  std::function<Json()> make;  // This is null if the object should not exist.
};

// Lists a cluster's children, in the order in which they must be made.
struct DesiredChildren {
  DesiredObject service;         // Whichever operator makes this manages the cluster.
  DesiredObject network_policy;  // This comes before the pods that it protects.
  std::vector<api::PoolSpec> pools;
  DesiredObject membership;
  // The gateway's objects. Each waits for those before it, so that none uses another's account.
  std::vector<DesiredObject> gateway;
};

// Returns what a cluster should own. The result refers to the arguments, which must outlive it.
[[nodiscard]] DesiredChildren desired(const ClusterView& view, const Settings& settings,
                                      const topology::Membership& membership,
                                      const GatewaySurroundings& around);

// Returns the PodDisruptionBudget of a pool of this size. It refers to `pool`.
[[nodiscard]] DesiredObject desired_budget(const api::Pool& pool, const api::Job& job, int size);

}  // namespace tensor
