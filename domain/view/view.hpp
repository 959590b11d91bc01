// ClusterView is one TensorCluster with its pools and pods, as the caches or the CLI saw them. The
// planners and builders decide from it. What it points to is immutable, so threads may share it.
#pragma once

#include <map>
#include <memory>

#include "domain/api/cluster.hpp"
#include "domain/api/pool.hpp"
#include "domain/topology/membership.hpp"
#include "domain/view/pod.hpp"
#include "domain/view/settings.hpp"

namespace tensor {

struct JobView {
  std::shared_ptr<const api::Pool> pool;
  Pods pods;
};

struct ClusterView {
  std::shared_ptr<const api::Cluster> cluster;
  // These are the jobs that have a pool, including removed jobs that are still draining.
  std::map<std::string, JobView> jobs;

  // Returns null until the job has a pool.
  [[nodiscard]] const api::Pool* pool(const std::string& job) const;
  // Returns null until the job's pool has reported on the job as it is now.
  [[nodiscard]] const api::Pool* settled_pool(const api::Job& job) const;
  // Returns the size that the spec or /scale asks of a job.
  [[nodiscard]] int requested_size(const api::Job& job) const;
  // Returns each job's size within the limit on tasks, whether or not the cluster is running.
  [[nodiscard]] topology::JobSizes sizes() const;
  [[nodiscard]] std::size_t count_pods() const;
  // Returns whether the cluster is neither suspended nor finished.
  [[nodiscard]] bool active() const { return !cluster->spec.suspend && !cluster->finished(); }
};

// Returns the membership as it is now, with no generation.
[[nodiscard]] topology::Membership current_membership(const ClusterView& view,
                                                      const Settings& settings);

// Returns the spec that a job's pool should have, given the pool that it has.
[[nodiscard]] api::PoolSpec pool_spec(const api::Cluster& cluster, const api::Job& job,
                                      const api::Pool* existing);

}  // namespace tensor
