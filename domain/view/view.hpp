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

// One cluster as the caches show it.
struct ClusterView {
  std::shared_ptr<const api::Cluster> cluster;
  // The jobs that have a pool, including removed jobs that are still draining.
  std::map<std::string, JobView> jobs;

  // Null until the job has a pool.
  [[nodiscard]] const api::Pool* pool(const std::string& job) const;
  // Null until the job's pool has reported on the job as it is now.
  [[nodiscard]] const api::Pool* settled_pool(const api::Job& job) const;
  // The size that the spec or /scale asks of a job.
  [[nodiscard]] int asked(const api::Job& job) const;
  // Each job's size within the limit on tasks, whether or not the cluster is running.
  [[nodiscard]] topology::JobSizes sizes() const;
  [[nodiscard]] std::size_t count_pods() const;
  // Neither suspended nor finished.
  [[nodiscard]] bool active() const { return !cluster->spec.suspend && !cluster->finished(); }
};

// The membership as it is now, with no generation.
[[nodiscard]] topology::Membership current_membership(const ClusterView& view,
                                                      const Settings& settings);

// The pool that a job should have, given the one that it has.
[[nodiscard]] api::PoolSpec pool_spec(const api::Cluster& cluster, const api::Job& job,
                                      const api::Pool* existing);

}  // namespace tensor
