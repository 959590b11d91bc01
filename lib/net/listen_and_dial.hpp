// Opens and closes Sockets: listening, dialling, the TLS handshake and a lingering close, each
// within a time limit. Only the event loop may call these.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include <asio/io_context.hpp>
#include <asio/steady_timer.hpp>

#include "lib/net/socket.hpp"

namespace tensor::net {

// Calls `callback` after `delay`, unless the timer is cancelled, set again or destroyed first.
void call_after(asio::steady_timer& timer, asio::steady_timer::duration delay, auto callback) {
  timer.expires_after(delay);
  timer.async_wait([callback = std::move(callback)](std::error_code cancelled) {
    if (!cancelled) callback();
  });
}

// Accepts connections, non-blocking and without Nagle's delay, until it is destroyed.
class Listener {
 public:
  // An empty `address` means every IPv4 and IPv6 one. Throws std::system_error.
  Listener(asio::io_context& io, const std::string& address, std::uint16_t port,
           std::function<void(Socket)> on_connection);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  [[nodiscard]] std::uint16_t port() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// Receives the open socket, or else the reason why there is none.
using Opened = std::function<void(const std::string& failure, Socket)>;

struct Dial {
  std::string ip;
  std::uint16_t port = 0;
  tls::Context context;  // If null, the connection is plain.
  std::string server_name;
  bool for_grpc = false;
};

// Connects, or fails within a few seconds, and then calls `done`. Returns a function that cancels.
std::function<void()> dial(asio::io_context& io, const Dial& to, Opened done);

// Runs a server's TLS handshake. A client that speaks no TLS goes to `plain`, with nothing read.
void accept_tls(Socket socket, const tls::Context& context,
                const std::function<void(Socket)>& plain, const Opened& done);

// Sends a few bytes, and gives the peer a moment to act on them before the socket closes.
void send_and_forget(Socket socket, const std::string& bytes);

// Stops sending, and discards input for a moment before closing. An abrupt close would send a
// reset, which drops our last bytes and ends a `kubectl port-forward`.
void linger_close(Socket socket);

}  // namespace tensor::net
