// Gateway is the server through which a laptop reaches a cluster's tasks on one port: it routes
// HTTP requests to the CONNECT relay, the membership and the live page. It runs on one thread.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "domain/api/cluster.hpp"
#include "domain/topology/membership.hpp"
#include "gateway/page/observer.hpp"

namespace tensor::gateway {

struct Options {
  std::string pod_ip;          // Tasks reach clients at this address.
  std::string listen_address;  // If empty, it listens on every address.
  std::string tls_folder;      // If empty, it speaks no TLS.
  std::string tls_secret;      // The Secret's NAMESPACE/NAME, for callers without TLS.
  std::uint16_t port = topology::gateway_port;
  std::uint16_t metrics_port = topology::metrics_port;
  std::optional<std::uint16_t> keyed_port;  // See topology::keyed_port.
  std::size_t max_connections = api::Gateway().max_connections;
  std::size_t queue_length_limit = api::Gateway().queue_length_limit;
  std::chrono::milliseconds request_timeout = std::chrono::seconds(10);
  // How long /v1/load is withheld after a start, while a previous gateway's clients reconnect.
  std::chrono::milliseconds warm_up = std::chrono::seconds(5);
  ReadResource read_resource;  // Without this, the live page shows no statuses.
  ReadLease read_lease;        // Without this, the page takes the operator to be running.
  std::function<bool()> is_stale = [] { return false; };  // Has the membership's watch stalled?
};

class Gateway {
 public:
  // Throws std::runtime_error if it cannot listen, or if the certificate is unusable.
  explicit Gateway(Options options);
  ~Gateway();

  [[nodiscard]] std::uint16_t port() const;
  [[nodiscard]] std::uint16_t metrics_port() const;

  void run();
  // These two may be called from any thread.
  void set_membership(topology::Membership membership);
  void stop();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace tensor::gateway
