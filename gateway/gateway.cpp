#include "gateway/gateway.hpp"

#include <stdexcept>

#include "domain/topology/site_endpoint.hpp"
#include "gateway/routes.hpp"
#include "lib/tls/watcher.hpp"

namespace tensor::gateway {
namespace {

constexpr Duration load_sharing_interval{250};

// gRPC cannot send CONNECT inside TLS, so it names its target as the TLS server name instead.
std::optional<Request> implied_request(const Socket& caller) {
  const auto target = topology::parse_site_endpoint(caller.server_name());
  if (!target) return std::nullopt;
  return Request{.method = "CONNECT", .target = target->text()};
}

// A port-forward connects from inside the pod. Not all of loopback counts, because Istio's sidecar
// passes outside callers on from 127.0.0.6.
bool is_port_forward(const Socket& caller) {
  const auto ip = caller.peer_ip();
  return ip == "127.0.0.1" || ip == "::ffff:127.0.0.1" || ip == "::1";
}

}  // namespace

class Gateway::State : public Parts {
 public:
  explicit State(Options given)
      : Parts{std::move(given), [this](const std::shared_ptr<const RoutingTable>& next) {
                asio::post(io, [this, next] { set_table(next); });
              }} {
    std::error_code malformed;
    asio::ip::make_address(options.pod_ip, malformed);
    if (malformed) {
      throw std::runtime_error("POD_IP must be an IP address, not \"" + options.pod_ip + "\"");
    }
    if (!options.tls_folder.empty()) follow_certificate();
    listen(client_listener, options.port, secured(Port::Client));
    if (options.keyed_port) listen(keyed_listener, *options.keyed_port, secured(Port::Keyed));
    listen(operator_listener, options.metrics_port, serving(Port::Operator));
  }

  std::optional<net::Listener> client_listener;
  std::optional<net::Listener> keyed_listener;
  std::optional<net::Listener> operator_listener;

 private:
  void follow_certificate() {
    certificate_.emplace(options.tls_folder, [this, first = true](const auto& identity) mutable {
      auto context = tls::make_context(identity);
      sites.set_identity(identity);
      if (std::exchange(first, false)) security.context = context;
      asio::post(io, [this, context] { security.context = context; });
    });
  }

  void set_table(std::shared_ptr<const RoutingTable> next) {
    const bool first = !std::exchange(table, std::move(next));
    relay.set_table(table);
    awaiting_membership.respond_to_all();
    observer.follow(table);
    keep_sharing_load();
    if (!first) return;
    warm_at = Monotonic::now() + options.warm_up;
    keep_recording();
  }

  // Returns a function that serves the port's routes on each connection that it is given.
  Security::Then serving(Port port) {
    auto server = std::make_shared<HttpServer>();
    server->request_timeout = options.request_timeout;
    server->handle = std::bind_front(route, std::ref<Parts>(*this), port);
    return [server](Socket caller) {
      const auto implied = implied_request(caller);
      HttpConnection::serve(std::move(caller), server, implied);
    };
  }

  // Does the same behind the TLS handshake, if the cluster is encrypted.
  Security::Then secured(Port port) {
    const auto plain = [this, port, page = serving(Port::Browser)](Socket caller) {
      if (port == Port::Client && is_port_forward(caller)) return page(std::move(caller));
      demand_tls(*this, std::move(caller));
    };
    return [this, plain, admitted = serving(port)](Socket caller) {
      security.admit(std::move(caller), admitted, plain);
    };
  }

  void listen(std::optional<net::Listener>& listener, std::uint16_t port, Security::Then accept) {
    try {
      listener.emplace(io, options.listen_address, port, std::move(accept));
    } catch (const std::system_error& error) {
      throw std::runtime_error("cannot listen on port " + std::to_string(port) + ": " +
                               error.code().message());
    }
  }

  // Samples the load for the live page's charts.
  void keep_recording() {
    observer.record(load());
    net::call_after(next_record_, Observer::interval, [this] { keep_recording(); });
  }

  // Hands the load of this site's clients to the threads that report it to other sites.
  void keep_sharing_load() {
    if (!table->membership().federation) return;
    sites.set_load(total_load(clients.reports(), table->joined(), Monotonic::now()));
    net::call_after(next_share_, load_sharing_interval, [this] { keep_sharing_load(); });
  }

  asio::steady_timer next_record_{io};
  asio::steady_timer next_share_{io};
  std::optional<tls::Watcher> certificate_;  // Declared last, so that its thread ends first.
};

Gateway::Gateway(Options options) : state_(std::make_unique<State>(std::move(options))) {}
Gateway::~Gateway() = default;

std::uint16_t Gateway::port() const { return state_->client_listener->port(); }
std::uint16_t Gateway::metrics_port() const { return state_->operator_listener->port(); }

void Gateway::run() { state_->io.run(); }
void Gateway::stop() { state_->io.stop(); }

// The table is built on the caller's thread, so that a large one does not hold up the tunnels.
void Gateway::set_membership(topology::Membership membership) {
  state_->sites.set_membership(std::move(membership));
}

}  // namespace tensor::gateway
