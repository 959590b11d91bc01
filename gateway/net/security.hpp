// Security opens and accepts the gateway's connections: in mutual TLS once it has been given a
// certificate, and otherwise plain. Only the gateway's event loop may use it.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "lib/net/sockets.hpp"

namespace tensor::gateway {

struct Security {
  tls::Context context;
  std::uint64_t refused = 0;

  // Passes a caller on if it may come in. One that does not speak TLS is sent `plain_refusal`.
  void admit(net::Socket socket, const std::string& plain_refusal,
             std::function<void(net::Socket)> then) {
    if (!context) return then(std::move(socket));
    net::accept_tls(std::move(socket), context, plain_refusal,
                    [this, then = std::move(then)](const std::string& failure, net::Socket caller) {
                      if (failure.empty()) return then(std::move(caller));
                      ++refused;
                    });
  }
};

}  // namespace tensor::gateway
