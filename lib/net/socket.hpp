// Socket is one non-blocking TCP connection on Asio, plain or in TLS. Only its event loop may use
// it. It calls OpenSSL itself, because asio::ssl::stream copies all data once more, keeps buffers
// for an idle connection, and cannot wait for input without reading it.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include <asio/ip/tcp.hpp>
#include <asio/post.hpp>

#include "lib/tls/context.hpp"

struct ssl_st;

namespace tensor::net {

enum class Until { Readable, Writable };

class Socket {
 public:
  explicit Socket(asio::ip::tcp::socket connection) : tcp(std::move(connection)) {}
  explicit Socket(const asio::any_io_executor& executor) : tcp(executor) {}

  // These move as many bytes as they can now. If none, they set `error`, perhaps to would_block.
  std::size_t read_some(std::span<char> buffer, std::error_code& error);
  // The next write must start with the bytes that this one did not take.
  std::size_t write_some(std::string_view bytes, std::error_code& error);
  void finish_sending();

  // Calls `then` from the event loop once the socket is ready, or has been closed. Asio may also
  // call it early, with an event of a socket that just closed, so `then` must expect would_block.
  template <class Then>
  void when(Until event, Then then) {
    if (event == Until::Readable && may_hold_input_) {
      return asio::post(tcp.get_executor(), std::move(then));
    }
    tcp.async_wait(event == Until::Readable ? tcp.wait_read : tcp.wait_write,
                   [then = std::move(then)](std::error_code) mutable { then(); });
  }

  // To start TLS, call one of these two, and then `handshake` for as long as it would block.
  void begin_as_server(const tls::Context& context);
  void begin_as_client(const tls::Context& context, const std::string& server_name, bool for_grpc);
  // Advances the handshake. It sets `awaited` if it would block, and `failure` if it failed.
  std::error_code handshake(Until& awaited, std::string& failure);

  [[nodiscard]] bool is_encrypted() const { return session_ != nullptr; }
  // Returns the name that the client asked for in its handshake (SNI), if any.
  [[nodiscard]] std::string server_name() const;
  [[nodiscard]] std::string peer_ip() const;

  asio::ip::tcp::socket tcp;

 private:
  void begin(const tls::Context& context);
  [[nodiscard]] std::error_code error_of(int result) const;

  std::shared_ptr<ssl_st> session_;
  bool may_hold_input_ = false;  // OpenSSL reads ahead, which the event loop cannot see.
};

}  // namespace tensor::net
