// Security decides which callers the gateway accepts: once it has a certificate, only those that
// pass mutual TLS, and otherwise all. Only the gateway's event loop may use it.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "lib/net/listen_and_dial.hpp"

namespace tensor::gateway {

struct Security {
  using Then = std::function<void(net::Socket)>;

  tls::Context context;
  std::uint64_t refused = 0;

  // Passes an accepted caller to `then`. One that should speak TLS, and does not, goes to `plain`.
  void admit(net::Socket socket, Then then, Then plain = nullptr) {
    if (!context) return then(std::move(socket));
    if (!plain) plain = [this](net::Socket caller) { refuse(std::move(caller), ""); };
    net::accept_tls(std::move(socket), context, plain,
                    [this, then = std::move(then)](const std::string& failure, net::Socket caller) {
                      if (failure.empty()) return then(std::move(caller));
                      ++refused;
                    });
  }

  void refuse(net::Socket caller, const std::string& response) {
    ++refused;
    std::error_code gone;
    caller.write_some(response, gone);
    net::linger_close(std::move(caller));
  }
};

}  // namespace tensor::gateway
