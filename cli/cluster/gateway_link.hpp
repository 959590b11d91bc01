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
  // Makes a unary gRPC call to the task at `endpoint`, and returns the response's message. Throws
  // std::runtime_error if it fails, or if the task is silent for `timeout`. It is thread-safe.
  [[nodiscard]] std::string call_task(const std::string& endpoint, const std::string& method,
                                      const std::string& request, Duration timeout) const;

 private:
  std::optional<PortForward> kubectl_;
  std::optional<TlsFront> front_;
  int port_ = 0;
};

}  // namespace tensor::cli
