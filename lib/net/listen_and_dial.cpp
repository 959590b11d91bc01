#include "lib/net/listen_and_dial.hpp"

#include <array>

#include <asio/ip/v6_only.hpp>
#include <asio/post.hpp>
#include <netinet/tcp.h>

namespace tensor::net {
namespace {

using namespace std::chrono_literals;
using asio::ip::tcp;

constexpr auto dial_timeout = 3s;
constexpr auto handshake_timeout = 10s;
constexpr auto linger = 2s;
constexpr auto accept_retry = 100ms;

// Sets a new connection's options. A failure means that the peer is gone, as the first read shows.
void tune(tcp::socket& socket) {
  const auto set = [&](int level, int option, int value) {
    setsockopt(socket.native_handle(), level, option, &value, sizeof value);
  };
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  // Keepalives close the connection a minute after its peer has vanished.
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
#ifdef __APPLE__
  set(IPPROTO_TCP, TCP_KEEPALIVE, 30);
#else
  set(IPPROTO_TCP, TCP_KEEPIDLE, 30);
#endif
  set(IPPROTO_TCP, TCP_KEEPINTVL, 10);
  set(IPPROTO_TCP, TCP_KEEPCNT, 3);
  socket.non_blocking(true);
}

// A socket with a deadline, at which it is closed.
struct Timed : std::enable_shared_from_this<Timed> {
  explicit Timed(Socket given) : socket(std::move(given)) {}

  Socket socket;
  asio::steady_timer timer{socket.tcp.get_executor()};
  bool expired = false;

  void expire() {
    expired = true;
    socket.tcp.close();
  }

  void expire_after(std::chrono::seconds limit) {
    call_after(timer, limit, [weak = weak_from_this()] {
      if (const auto self = weak.lock()) self->expire();
    });
  }

  static std::shared_ptr<Timed> start(Socket socket, std::chrono::seconds limit) {
    auto timed = std::make_shared<Timed>(std::move(socket));
    timed->expire_after(limit);
    return timed;
  }
};

void discard_input(const std::shared_ptr<Timed>& timed) {
  static std::array<char, std::size_t{64} * 1024> sink;
  timed->socket.tcp.async_read_some(asio::buffer(sink),
                                    [timed](std::error_code error, std::size_t) {
                                      if (!error) discard_input(timed);
                                    });
}

void fail(Timed& timed, const std::string& failure, const Opened& done) {
  Socket none(timed.socket.tcp.get_executor());
  linger_close(std::move(timed.socket));
  done(timed.expired ? make_error_code(asio::error::timed_out).message() : failure,
       std::move(none));
}

void handshake(const std::shared_ptr<Timed>& timed, const Opened& done) {
  if (timed->expired) return fail(*timed, "", done);
  auto awaited = Until::Readable;
  std::string failure;
  const auto error = timed->socket.handshake(awaited, failure);
  if (!error) return done("", std::move(timed->socket));
  if (error != asio::error::would_block) return fail(*timed, failure, done);
  timed->socket.when(awaited, [timed, done] { handshake(timed, done); });
}

void await_first_byte(const std::shared_ptr<Timed>& timed, const tls::Context& context,
                      const std::function<void(Socket)>& plain, const Opened& done) {
  timed->socket.when(Until::Readable, [=] {
    constexpr char handshake_record = 0x16;
    char first = 0;
    std::error_code error;
    timed->socket.tcp.receive(asio::buffer(&first, 1), tcp::socket::message_peek, error);
    if (error == asio::error::would_block) return await_first_byte(timed, context, plain, done);
    if (error) return fail(*timed, error.message(), done);
    if (first != handshake_record) return plain(std::move(timed->socket));
    timed->socket.begin_as_server(context);
    handshake(timed, done);
  });
}

}  // namespace

struct Listener::State : std::enable_shared_from_this<State> {
  State(asio::io_context& io, std::function<void(Socket)> callback)
      : acceptor(io), pause(io), on_connection(std::move(callback)) {}

  void accept() {
    acceptor.async_accept([self = shared_from_this()](std::error_code error, tcp::socket socket) {
      if (!self->acceptor.is_open()) return;
      if (error) {  // Descriptors have probably run out, so a retry at once would spin.
        return call_after(self->pause, accept_retry, [self] { self->accept(); });
      }
      tune(socket);
      self->on_connection(Socket(std::move(socket)));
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
  if (!address.empty()) {
    endpoint.address(asio::ip::make_address(address));
  } else if (std::error_code no_ipv6; acceptor.open(tcp::v6(), no_ipv6)) {
    endpoint = {tcp::v4(), port};
  } else {
    acceptor.set_option(asio::ip::v6_only(false));
  }
  if (!acceptor.is_open()) acceptor.open(endpoint.protocol());
  acceptor.set_option(tcp::acceptor::reuse_address(true));
  acceptor.bind(endpoint);
  acceptor.listen();
  state_->accept();
}

Listener::~Listener() { state_->acceptor.close(); }

std::uint16_t Listener::port() const { return state_->acceptor.local_endpoint().port(); }

std::function<void()> dial(asio::io_context& io, const Dial& to, Opened done) {
  const auto timed = Timed::start(Socket(io.get_executor()), dial_timeout);
  auto finish = [timed, to, done = std::move(done)](std::error_code error) {
    if (error || timed->expired) return fail(*timed, error.message(), done);
    tune(timed->socket.tcp);
    if (!to.context) return done("", std::move(timed->socket));
    timed->expire_after(handshake_timeout);
    timed->socket.begin_as_client(to.context, to.server_name, to.for_grpc);
    handshake(timed, done);
  };
  std::error_code malformed;
  const tcp::endpoint endpoint(asio::ip::make_address(to.ip, malformed), to.port);
  if (malformed) {
    asio::post(io, [finish = std::move(finish), malformed] { finish(malformed); });
  } else {
    timed->socket.tcp.async_connect(endpoint, std::move(finish));
  }
  return [timed] { timed->expire(); };
}

void accept_tls(Socket socket, const tls::Context& context,
                const std::function<void(Socket)>& plain, const Opened& done) {
  await_first_byte(Timed::start(std::move(socket), handshake_timeout), context, plain, done);
}

void send_and_forget(Socket socket, const std::string& bytes) {
  std::error_code gone;
  socket.write_some(bytes, gone);
  discard_input(Timed::start(std::move(socket), linger));
}

void linger_close(Socket socket) {
  if (!socket.tcp.is_open()) return;
  socket.tcp.cancel();
  socket.finish_sending();
  discard_input(Timed::start(std::move(socket), linger));
}

}  // namespace tensor::net
