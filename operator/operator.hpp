// Wires the client, the informers, leader election and the controllers together, and runs
// them. main() calls this with the parsed flags.
#pragma once

#include <string>
#include <vector>

#include "controllers/federation/records.hpp"
#include "domain/view/settings.hpp"
#include "lib/kube/config.hpp"

namespace tensor {

struct OperatorOptions {
  kube::ConfigChoice cluster;
  Settings settings;
  controllers::FederationSettings federation;
  std::vector<std::string> namespaces;  // If there are none, all are watched.
  bool leader_election = true;
  std::string lease_namespace;        // If empty, our own is used.
  std::string scrape_route = "auto";  // The flag --probe: direct, proxy or auto.
  int metrics_port = -1;              // The default is 9090 in a pod, and none outside.
  double requests_per_second = 500;
  int threads = 4;
  int watch_timeout_seconds = 20;
};

// Runs until SIGTERM or SIGINT, and returns 0; or until the Lease is lost, and returns 1.
int run_operator(OperatorOptions options);

}  // namespace tensor
