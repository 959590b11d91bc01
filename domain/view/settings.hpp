// Holds the operator-wide settings that the Helm chart passes as flags. It also defines Problem,
// the cause of a Degraded condition, and status_interval, which spaces out status writes.
#pragma once

#include <string>

#include "domain/api/cluster.hpp"
#include "domain/topology/names.hpp"

namespace tensor {

struct Settings {
  std::string image = "localhost/tensor-operator:dev";  // This image holds the gateway too.
  std::string worker_image = "localhost/tensor-worker:dev";
  std::string gpu_worker_image;  // If this is empty, a job that asks for a GPU gets worker_image.
  std::string driver_image = "localhost/tensor-driver:dev";  // Scripts run in this one.
  std::string image_pull_secret;
  std::string cluster_domain;
  std::string operator_namespace;  // This is empty outside a pod.
  std::string operator_name;  // This is NAMESPACE/LEASE, which the replicas of one release share.
  bool leads_by_lease = false;
  std::string metrics_from = "[]";  // These NetworkPolicy peers, in JSON, may scrape metrics.
  Seconds certificate_lifetime = std::chrono::days(90);

  [[nodiscard]] topology::Addressing addressing(const api::Cluster& cluster) const {
    topology::Addressing result{cluster.meta.key.name, cluster.meta.key.ns, cluster.spec.port,
                                cluster_domain};
    result.tls = cluster.spec.tls.enabled;
    for (const auto& job : cluster.spec.jobs) {
      if (job.port) result.job_ports[job.name] = *job.port;
    }
    return result;
  }
};

// Says why something is not as the spec asks, as the reason and message of a Degraded condition.
struct Problem {
  std::string reason;
  std::string message;
  bool operator==(const Problem&) const = default;
};

// A status that differs only in counts and messages is written at most this often.
inline constexpr Duration status_interval{500};

}  // namespace tensor
