// Decides how a worker dials another task: directly at its own site, or through its gateway at
// another site of a federation. The TLS patch calls this for each channel. It does no I/O.
#pragma once

#include "domain/topology/site_endpoint.hpp"
#include "lib/support/text.hpp"

namespace tensor::worker {

struct Route {
  std::string target;       // This is in gRPC's form.
  std::string server_name;  // If set, the target is our gateway, and this is whom it should dial.
  bool operator==(const Route&) const = default;
};

struct TlsSettings {
  std::string folder;
  std::string site_id;
  std::string gateway;

  // Returns how to reach a gRPC target, which may be at any site of a federation.
  [[nodiscard]] Route route_to(const std::string& target) const {
    const auto endpoint = topology::parse_site_endpoint(target.substr(target.rfind('/') + 1));
    if (!endpoint) return {target};
    if (endpoint->site_id == site_id) return {"dns:///" + host_port(endpoint->ip, endpoint->port)};
    return {"dns:///" + gateway, endpoint->server_name()};
  }
};

}  // namespace tensor::worker
