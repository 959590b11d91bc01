#include "gateway/net/sockets.hpp"

#include <array>

#include <asio/ip/v6_only.hpp>
#include <asio/post.hpp>
#include <netinet/tcp.h>

namespace tensor::gateway {
namespace {

using namespace std::chrono_literals;
using asio::ip::tcp;

constexpr auto dial_timeout = 3s;
constexpr auto linger = 2s;
constexpr auto accept_retry = 100ms;

// Failures here mean that the peer is gone, which the first read reports.
void tune(Socket& socket) {
  const auto set = [&](int level, int option, int value) {
    setsockopt(socket.native_handle(), level, option, &value, sizeof value);
  };
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  // A peer that vanished gives its place back after a minute.
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, 30);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 10);
  set(IPPROTO_TCP, TCP_KEEPCNT, 3);
  socket.non_blocking(true);
}

// Closes its socket when its time is up.
struct Timed {
  Socket socket;
  asio::steady_timer timer{socket.get_executor()};
  bool expired = false;

  void expire() {
    expired = true;
    socket.close();
  }

  static std::shared_ptr<Timed> start(Socket socket, std::chrono::seconds limit) {
    auto timed = std::make_shared<Timed>(std::move(socket));
    timed->timer.expires_after(limit);
    timed->timer.async_wait([weak = std::weak_ptr(timed)](std::error_code cancelled) {
      const auto self = weak.lock();
      if (!cancelled && self) self->expire();
    });
    return timed;
  }
};

void discard_input(const std::shared_ptr<Timed>& timed) {
  static std::array<char, std::size_t{64} * 1024> sink;
  timed->socket.async_read_some(asio::buffer(sink), [timed](std::error_code error, std::size_t) {
    if (!error) discard_input(timed);
  });
}

}  // namespace

struct Listener::State : std::enable_shared_from_this<State> {
  State(asio::io_context& io, std::function<void(Socket)> callback)
      : acceptor(io), pause(io), on_connection(std::move(callback)) {}

  void accept() {
    acceptor.async_accept([self = shared_from_this()](std::error_code error, Socket socket) {
      if (!self->acceptor.is_open()) return;
      if (error) {  // Descriptors have probably run out, so a retry at once would spin.
        self->pause.expires_after(accept_retry);
        self->pause.async_wait([self](std::error_code) { self->accept(); });
        return;
      }
      tune(socket);
      self->on_connection(std::move(socket));
      self->accept();
    });
  }

  tcp::acceptor acceptor;
  asio::steady_timer pause;
  std::function<void(Socket)> on_connection;
};

Listener::Listener(asio::io_context& io, const std::string& address, std::uint16_t port,
                   std::function<void(Socket)> on_connection)
    : state_(std::make_shared<State>(io, std::move(on_connection))) {
  auto& acceptor = state_->acceptor;
  tcp::endpoint endpoint(tcp::v6(), port);
  if (address.empty()) {
    std::error_code no_ipv6;
    if (acceptor.open(tcp::v6(), no_ipv6)) {
      endpoint = {tcp::v4(), port};
    } else {
      acceptor.set_option(asio::ip::v6_only(false));
    }
  } else {
    endpoint.address(asio::ip::make_address(address));
  }
  if (!acceptor.is_open()) acceptor.open(endpoint.protocol());
  acceptor.set_option(tcp::acceptor::reuse_address(true));
  acceptor.bind(endpoint);
  acceptor.listen();
  state_->accept();
}

Listener::~Listener() { state_->acceptor.close(); }

std::uint16_t Listener::port() const { return state_->acceptor.local_endpoint().port(); }

std::function<void()> dial(asio::io_context& io, const std::string& ip, std::uint16_t port,
                           std::function<void(std::error_code, Socket)> done) {
  const auto timed = Timed::start(Socket(io), dial_timeout);
  auto finish = [timed, done = std::move(done)](std::error_code error) {
    if (timed->expired) error = asio::error::timed_out;
    if (!error) tune(timed->socket);
    done(error, std::move(timed->socket));
  };
  std::error_code malformed;
  const tcp::endpoint endpoint(asio::ip::make_address(ip, malformed), port);
  if (malformed) {
    asio::post(io, [finish = std::move(finish), malformed] { finish(malformed); });
  } else {
    timed->socket.async_connect(endpoint, std::move(finish));
  }
  return [timed] { timed->expire(); };
}

void send_and_forget(Socket socket, const std::string& bytes) {
  std::error_code gone;
  socket.write_some(asio::buffer(bytes), gone);
  discard_input(Timed::start(std::move(socket), linger));
}

void close_gently(Socket socket) {
  if (!socket.is_open()) return;
  socket.cancel();
  ::shutdown(socket.native_handle(), SHUT_WR);
  discard_input(Timed::start(std::move(socket), linger));
}

}  // namespace tensor::gateway
