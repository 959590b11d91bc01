// GatewayLink is a local port that leads to a cluster's gateway for the length of one command. It
// adds TLS where the cluster wants that.
#pragma once

#include "cli/cluster/port_forward.hpp"
#include "cli/cluster/tls_front.hpp"

namespace tensor::cli {

class GatewayLink {
 public:
  // Throws InputError, which says what is missing.
  GatewayLink(const Options& options, Session& session, const api::Cluster& cluster);

  [[nodiscard]] int port() const { return port_; }

 private:
  std::optional<PortForward> kubectl_;
  std::optional<TlsFront> front_;
  int port_ = 0;
};

}  // namespace tensor::cli
