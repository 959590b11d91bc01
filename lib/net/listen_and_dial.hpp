// Listens, dials, shakes hands and closes, each within a time limit. Only the event loop may call
// these.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include <asio/io_context.hpp>
#include <asio/steady_timer.hpp>

#include "lib/net/socket.hpp"

namespace tensor::net {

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

// This is given the socket, or why there is none.
using Opened = std::function<void(const std::string& failure, Socket)>;

struct Dial {
  std::string ip;
  std::uint16_t port = 0;
  tls::Context context;  // Without this, the connection is plain.
  std::string server_name;
  bool for_grpc = false;
};

// Connects, or fails within a few seconds, and later calls `done`. Returns a way to fail sooner.
std::function<void()> dial(asio::io_context& io, const Dial& to, Opened done);

// Shakes hands with a client. One that does not speak TLS is given to `plain`, with nothing read.
void accept_tls(Socket socket, tls::Context context, std::function<void(Socket)> plain,
                Opened done);

// Sends a few bytes, and gives the peer a moment to act on them before the socket closes.
void send_and_forget(Socket socket, const std::string& bytes);

// Closes without a reset, which would discard our last bytes and end a `kubectl port-forward`.
void close_gently(Socket socket);

}  // namespace tensor::net
