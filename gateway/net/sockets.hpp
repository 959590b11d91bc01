// Listens, dials and closes TCP sockets on Asio. Only the gateway's event loop may call these.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include <asio/io_context.hpp>
#include <asio/ip/tcp.hpp>
#include <asio/steady_timer.hpp>

namespace tensor::gateway {

using Socket = asio::ip::tcp::socket;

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

// Connects, or fails within a few seconds, and later calls `done`. Returns a way to fail sooner.
std::function<void()> dial(asio::io_context& io, const std::string& ip, std::uint16_t port,
                           std::function<void(std::error_code, Socket)> done);

// Sends a few bytes, and gives the peer a moment to act on them before the socket closes.
void send_and_forget(Socket socket, const std::string& bytes);

// Closes without a reset, which would discard our last bytes and end a `kubectl port-forward`.
void close_gently(Socket socket);

}  // namespace tensor::gateway
