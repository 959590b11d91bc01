// Builds the JSON of the gateway's Deployment, Service, account and rights. These are pure
// functions, which desired() calls.
#pragma once

#include "domain/resources/limit_range.hpp"
#include "domain/view/settings.hpp"

namespace tensor {

// Holds what shapes the gateway's pod besides the spec and the settings.
struct GatewaySurroundings {
  LimitRanges limit_ranges;
  std::string_view deployment;  // This is the live Deployment's JSON, if there is one.
  bool available = false;
};

[[nodiscard]] Json gateway_service_account(const api::Cluster& cluster);
[[nodiscard]] Json gateway_role(const api::Cluster& cluster);
[[nodiscard]] Json gateway_role_binding(const api::Cluster& cluster);
[[nodiscard]] Json gateway_service(const api::Cluster& cluster, const Settings& settings);
// These open the gateway's one encrypted port to a federation's other sites.
[[nodiscard]] Json site_service(const api::Cluster& cluster);
[[nodiscard]] Json site_network_policy(const api::Cluster& cluster);
// Throws InputError if gateway.template cannot become a pod.
[[nodiscard]] Json gateway_deployment(const api::Cluster& cluster, const Settings& settings,
                                      const GatewaySurroundings& around);

}  // namespace tensor
