#pragma once

#include <string>

#include "domain/api/cluster.hpp"
#include "domain/topology/names.hpp"

namespace tensor {

// What the chart decides for every cluster.
struct Settings {
  std::string image = "localhost/tensor-operator:dev";  // Holds the gateway too.
  std::string worker_image = "localhost/tensor-worker:dev";
  std::string image_pull_secret;
  std::string cluster_domain;
  std::string operator_namespace;  // Empty outside a cluster.

  [[nodiscard]] topology::Addressing addressing(const api::Cluster& cluster) const {
    return {cluster.meta.key.name, cluster.meta.key.ns, cluster.spec.port, cluster_domain};
  }
};

// Why something is not as the spec asks: the reason and message of a Degraded condition.
struct Problem {
  std::string reason;
  std::string message;
};

// A status that differs only in counts and messages is written at most this often.
inline constexpr Duration status_interval{500};

}  // namespace tensor
