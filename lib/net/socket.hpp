// Socket is a non-blocking TCP connection on Asio, which speaks TLS once it has been told to begin.
// Only its event loop may use it.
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

  // These do what they can at once. Having done nothing, they set `error`, perhaps to would_block.
  std::size_t read_some(std::span<char> buffer, std::error_code& error);
  // Bytes that were not taken must lead the next write.
  std::size_t write_some(std::string_view bytes, std::error_code& error);
  void finish_sending();

  // Calls `then` later, even if the socket is closed first.
  template <class Then>
  void when(Until event, Then then) {
    if (event == Until::Readable && may_hold_input_) {
      return asio::post(tcp.get_executor(), std::move(then));
    }
    tcp.async_wait(event == Until::Readable ? tcp.wait_read : tcp.wait_write,
                   [then = std::move(then)](std::error_code) mutable { then(); });
  }

  // Of these two, one comes first, and then `shake_hands` until it gives anything but would_block.
  void begin_as_server(const tls::Context& context);
  void begin_as_client(const tls::Context& context, const std::string& server_name, bool for_grpc);
  // Sets what to wait for, or else why it failed.
  std::error_code shake_hands(Until& awaited, std::string& failure);

  [[nodiscard]] bool is_encrypted() const { return session_ != nullptr; }
  // Returns the name that the client asked for in its handshake, if any.
  [[nodiscard]] std::string server_name() const;

  asio::ip::tcp::socket tcp;

 private:
  void begin(const tls::Context& context);
  [[nodiscard]] std::error_code error_of(int result) const;

  std::shared_ptr<ssl_st> session_;
  bool may_hold_input_ = false;  // OpenSSL reads ahead, which the event loop cannot see.
};

}  // namespace tensor::net
