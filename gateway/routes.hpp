// Answers the gateway's HTTP requests from a table of routes for each port. docs/gateway.md
// describes the routes, and protocol/ holds an example of each.
#pragma once

#include "gateway/parts.hpp"

namespace tensor::gateway {

enum class Port {
  Client,    // Clients, the CLI and other sites' gateways call this port.
  Keyed,     // The same routes, for a caller that knows the cluster's UID.
  Browser,   // The live page alone, for a plain port-forward to an encrypted cluster.
  Operator,  // Health checks, metrics and load. It leads to no task, so it needs no certificate.
};

void route(Parts& parts, Port port, const HttpConnectionPtr& connection, const Request& request);

// Turns away a caller that speaks no TLS, with a 426 that names the Secret to use.
void demand_tls(Parts& parts, Socket caller);

}  // namespace tensor::gateway
