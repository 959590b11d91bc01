// Names a port at one site of a federation. Two sites' pods may have the same IP, so TensorFlow is
// given these as host names, which workers and gateways read themselves and DNS never sees.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tensor::topology {

// Returns what stands for a site in an endpoint, given its TensorCluster's UID.
[[nodiscard]] std::string site_id(std::string_view cluster_uid);

struct SiteEndpoint {
  std::string site_id;
  std::string ip;
  int port = 0;
  bool operator==(const SiteEndpoint&) const = default;

  // Returns the address, such as v4-10-244-0-7.5f1c09aa.site:2222.
  [[nodiscard]] std::string text() const;
  // Returns the endpoint as a TLS server name, such as p2222.v4-10-244-0-7.5f1c09aa.site. A worker
  // tells its gateway the target in this way, because gRPC cannot send CONNECT inside TLS.
  [[nodiscard]] std::string server_name() const;
};

// Reads either form.
[[nodiscard]] std::optional<SiteEndpoint> parse_site_endpoint(std::string_view text);

}  // namespace tensor::topology
