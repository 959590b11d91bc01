#include "cli/cluster/tls_front.hpp"

#include <array>
#include <thread>

#include <fmt/format.h>

#include "cli/output.hpp"
#include "lib/kube/secret.hpp"
#include "lib/net/listen_and_dial.hpp"

namespace tensor::cli {
namespace {

using net::Socket;
using net::Until;

// The two ends of a relayed connection. Both close once neither direction refers to them.
struct Pair {
  Socket local;
  Socket remote;
};

void relay(const std::shared_ptr<Pair>& pair, Socket& from, Socket& to,
           const std::string& unsent = "") {
  (unsent.empty() ? from : to)
      .when(unsent.empty() ? Until::Readable : Until::Writable, [=, &from, &to] {
        static std::array<char, std::size_t{256} * 1024> buffer;
        std::error_code error;
        std::string_view bytes = unsent;
        if (bytes.empty()) bytes = {buffer.data(), from.read_some(buffer, error)};
        if (!bytes.empty()) bytes.remove_prefix(to.write_some(bytes, error));
        if (!error || error == asio::error::would_block) {
          return relay(pair, from, to, std::string(bytes));
        }
        if (error == asio::error::eof) return to.finish_sending();
        pair->local.tcp.close();
        linger_close(std::move(pair->remote));
      });
}

}  // namespace

tls::Identity read_identity(Session& session, const api::Cluster& cluster,
                            const std::string& folder) {
  const kube::Key key{session.key.ns, cluster.tls_secret()};
  auto source = folder;
  tls::Identity identity;
  if (folder.empty()) {
    source = fmt::format("the Secret {} in the namespace {}", key.name, key.ns);
    try {
      identity = kube::identity_in(session.client.get(kube::secrets.path(key)));
    } catch (const kube::ApiError& error) {
      if (error.status() != 403) throw;
      throw InputError(
          fmt::format("{} uses TLS, and you may not read {}; ask for `get` on it, or "
                      "pass a folder with its files as --tls",
                      session.key.name, source));
    }
  } else {
    identity = tls::read_identity(folder);
  }
  try {
    tls::check(identity, wall_time());
  } catch (const InputError& error) {
    throw InputError(source + ": " + error.what());
  }
  return identity;
}

struct TlsFront::State {
  explicit State(int port)
      : listener(io, "127.0.0.1", static_cast<std::uint16_t>(port),
                 [this](Socket local) { accept(std::move(local)); }) {}

  void accept(Socket local) {
    auto pair = std::make_shared<Pair>(std::move(local), Socket(io.get_executor()));
    net::dial(io, target, [this, pair](const std::string& failure, Socket remote) {
      if (std::exchange(last_failure, failure) != failure && !failure.empty()) {
        tell("warning", "cannot reach the gateway in TLS: " + failure);
      }
      if (!failure.empty()) return;
      pair->remote = std::move(remote);
      relay(pair, pair->local, pair->remote);
      relay(pair, pair->remote, pair->local);
    });
  }

  asio::io_context io{1};
  net::Listener listener;
  int bound = listener.port();
  net::Dial target{"127.0.0.1"};
  std::string last_failure;
  std::jthread thread{[this] { io.run(); }};
};

TlsFront::TlsFront(int port) : state_(std::make_unique<State>(port)) {}
TlsFront::~TlsFront() { state_->io.stop(); }

int TlsFront::port() const { return state_->bound; }

void TlsFront::set_identity(const tls::Identity& identity) {
  asio::post(state_->io, [state = state_.get(), context = tls::make_context(identity)] {
    state->target.context = context;
  });
}

void TlsFront::set_target(int port) {
  asio::post(state_->io, [state = state_.get(), port] {
    state->target.port = static_cast<std::uint16_t>(port);
  });
}

}  // namespace tensor::cli
