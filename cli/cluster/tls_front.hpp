// TlsFront listens on loopback for programs that speak no TLS, and carries each of their
// connections in TLS to a local port that leads to the gateway. It is thread-safe.
#pragma once

#include <memory>

#include "cli/cluster/session.hpp"
#include "lib/tls/identity.hpp"

namespace tensor::cli {

// Reads the client's certificate from `folder`, or if that is empty from the cluster's Secret.
// Throws InputError, which says what the user lacks.
[[nodiscard]] tls::Identity read_identity(Session& session, const api::Cluster& cluster,
                                          const std::string& folder);

class TlsFront {
 public:
  // Port 0 takes a free one. Throws std::system_error if it cannot listen.
  explicit TlsFront(int port);
  ~TlsFront();

  [[nodiscard]] int port() const;
  void set_identity(const tls::Identity& identity);
  void set_target(int port);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tensor::cli
