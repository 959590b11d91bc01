#include "lib/net/socket.hpp"

#include <csignal>

#include <openssl/ssl.h>

#include "lib/tls/openssl.hpp"

namespace tensor::net {
namespace {

constexpr std::size_t record_bytes = SSL3_RT_MAX_PLAIN_LENGTH;

// Corks or uncorks the socket. OpenSSL writes each record separately, which would wake the reader.
void cork(int descriptor, int on) {
#ifdef TCP_CORK
  setsockopt(descriptor, IPPROTO_TCP, TCP_CORK, &on, sizeof on);
#endif
}

}  // namespace

std::size_t Socket::read_some(std::span<char> buffer, std::error_code& error) {
  if (!session_) return tcp.read_some(asio::buffer(buffer.data(), buffer.size()), error);
  std::size_t total = 0;
  error = tcp.is_open() ? std::error_code() : asio::error::bad_descriptor;
  for (std::size_t count = 0; total < buffer.size() && !error; total += std::exchange(count, 0)) {
    error = error_of(SSL_read_ex(session_.get(), &buffer[total], buffer.size() - total, &count));
  }
  may_hold_input_ = error != asio::error::would_block;
  if (total > 0) error.clear();  // The next read reports it.
  return total;
}

std::size_t Socket::write_some(std::string_view bytes, std::error_code& error) {
  if (!session_) return tcp.write_some(asio::buffer(bytes), error);
  std::size_t total = 0;
  error = tcp.is_open() ? std::error_code() : asio::error::bad_descriptor;
  if (bytes.size() > record_bytes) cork(tcp.native_handle(), 1);
  for (std::size_t count = 0; total < bytes.size() && !error; total += std::exchange(count, 0)) {
    error = error_of(SSL_write_ex(session_.get(), &bytes[total], bytes.size() - total, &count));
  }
  if (bytes.size() > record_bytes) cork(tcp.native_handle(), 0);
  if (total > 0) error.clear();
  return total;
}

void Socket::finish_sending() {
  if (!tcp.is_open()) return;
  if (session_) SSL_shutdown(session_.get());
  ERR_clear_error();
  ::shutdown(tcp.native_handle(), SHUT_WR);
}

void Socket::begin(const tls::Context& context) {
  // OpenSSL writes without MSG_NOSIGNAL, so a closed peer would raise SIGPIPE.
  [[maybe_unused]] static const auto ignored = std::signal(SIGPIPE, SIG_IGN);
  session_.reset(SSL_new(context.get()), SSL_free);
  if (!session_) throw std::bad_alloc();
  SSL_set_fd(session_.get(), tcp.native_handle());
  SSL_set_mode(session_.get(), SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS |
                                   SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
  SSL_set_read_ahead(session_.get(), 1);
  SSL_set_default_read_buffer_len(session_.get(), 4 * record_bytes);
}

void Socket::begin_as_server(const tls::Context& context) {
  begin(context);
  SSL_set_accept_state(session_.get());
}

void Socket::begin_as_client(const tls::Context& context, const std::string& server_name,
                             bool for_grpc) {
  begin(context);
  SSL_set_connect_state(session_.get());
  if (!server_name.empty()) SSL_set_tlsext_host_name(session_.get(), server_name.c_str());
  constexpr std::array<unsigned char, 3> h2{2, 'h', '2'};
  if (for_grpc) SSL_set_alpn_protos(session_.get(), h2.data(), h2.size());
}

std::error_code Socket::handshake(Until& awaited, std::string& failure) {
  const int result = SSL_do_handshake(session_.get());
  may_hold_input_ = result == 1;
  if (result == 1) return {};
  const int kind = SSL_get_error(session_.get(), result);
  awaited = kind == SSL_ERROR_WANT_WRITE ? Until::Writable : Until::Readable;
  if (kind == SSL_ERROR_WANT_READ || kind == SSL_ERROR_WANT_WRITE) return asio::error::would_block;
  failure = tls::last_failure();
  if (const auto verdict = SSL_get_verify_result(session_.get()); verdict != X509_V_OK) {
    failure = std::string("its certificate is refused: ") + X509_verify_cert_error_string(verdict);
  }
  return asio::error::connection_aborted;
}

std::string Socket::server_name() const {
  const char* name =
      session_ ? SSL_get_servername(session_.get(), TLSEXT_NAMETYPE_host_name) : nullptr;
  return name == nullptr ? "" : name;
}

std::string Socket::peer_ip() const {
  std::error_code gone;
  return tcp.remote_endpoint(gone).address().to_string();
}

std::error_code Socket::error_of(int result) const {
  if (result == 1) return {};
  const int kind = SSL_get_error(session_.get(), result);
  if (kind == SSL_ERROR_WANT_READ || kind == SSL_ERROR_WANT_WRITE) return asio::error::would_block;
  ERR_clear_error();
  if (kind == SSL_ERROR_ZERO_RETURN) return asio::error::eof;
  return asio::error::connection_aborted;
}

}  // namespace tensor::net
