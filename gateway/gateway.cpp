#include "gateway/gateway.hpp"

#include <stdexcept>

#include <asio/post.hpp>

#include "gateway/page/page_files.hpp"
#include "gateway/relay/clients.hpp"
#include "lib/support/text.hpp"

namespace tensor::gateway {
namespace {

constexpr std::uint64_t default_wait_seconds = 30;
constexpr std::uint64_t max_wait_seconds = 300;
constexpr std::size_t max_client_id_length = 64;

struct HttpError {
  Response response;
};

void expect_method(const Request& request, const std::string& method) {
  if (request.method != method) throw HttpError{{405, "this path takes " + method + "\n"}};
}

std::optional<std::uint64_t> parameter(const Request& request, const std::string& name) {
  if (!request.query.contains(name)) return std::nullopt;
  const auto number = parse_number(request.query.at(name));
  if (!number) throw HttpError{{400, "`" + name + "` must be a whole number\n"}};
  return number;
}

std::chrono::seconds wait_of(const Request& request) {
  const auto seconds = parameter(request, "timeout").value_or(default_wait_seconds);
  if (seconds > max_wait_seconds) throw HttpError{{400, "`timeout` is at most 300 seconds\n"}};
  return std::chrono::seconds(seconds);
}

}  // namespace

class Gateway::State {
 public:
  explicit State(Options options)
      : options_(std::move(options)),
        relay_(io, Admission(options_.max_connections, options_.queue_length_limit)),
        clients_(io, relay_, options_.pod_ip),
        observer_(options_.read_resource) {
    std::error_code malformed;
    asio::ip::make_address(options_.pod_ip, malformed);
    if (malformed) {
      throw std::runtime_error("POD_IP must be an IP address, not \"" + options_.pod_ip + "\"");
    }
    listen(for_clients, options_.port, &State::serve_client);
    listen(for_operator, options_.metrics_port, &State::serve_operator);
  }

  void set_routes(std::shared_ptr<const RoutingTable> routes) {
    const bool first = !routes_;
    if (!first && routes_->membership() == routes->membership()) return;
    routes_ = std::move(routes);
    relay_.set_routes(routes_);
    watchers_.answer_all();
    if (!first) return;
    warm_at_ = Monotonic::now() + options_.warm_up;
    keep_recording();
  }

  asio::io_context io{1};
  std::optional<Listener> for_clients;
  std::optional<Listener> for_operator;

 private:
  using Handler = void (State::*)(const HttpConnectionPtr&, const Request&);

  void listen(std::optional<Listener>& listener, std::uint16_t port, Handler handler) {
    const auto server = std::make_shared<HttpServer>();
    server->request_timeout = options_.request_timeout;
    server->handle = [this, handler](const HttpConnectionPtr& connection, const Request& request) {
      try {
        (this->*handler)(connection, request);
      } catch (const HttpError& error) {
        connection->respond(error.response);
      }
    };
    try {
      listener.emplace(io, options_.listen_address, port, [server](Socket socket) {
        HttpConnection::serve(std::move(socket), server);
      });
    } catch (const std::system_error& error) {
      throw std::runtime_error("cannot listen on port " + std::to_string(port) + ": " +
                               error.code().message());
    }
  }

  void keep_recording() {
    observer_.record(routes_, load());
    next_record_.expires_after(Observer::interval);
    next_record_.async_wait([this](std::error_code cancelled) {
      if (!cancelled) keep_recording();
    });
  }

  void serve_client(const HttpConnectionPtr& connection, const Request& request) {
    expect_membership();
    if (request.method == "CONNECT") return relay_.connect(connection, request);
    if (request.target.starts_with("/v1/clients/")) return serve_lease(connection, request);
    expect_method(request, "GET");
    if (request.target == "/v1/membership") return serve_membership(connection, request);
    if (request.target == "/metrics") return connection->respond(metrics());
    if (request.target == "/page/state")
      return connection->respond(json_response(observer_.state()));
    for (const auto& [path, content_type, text] : page_files) {
      if (request.target != path) continue;
      return connection->respond({200, std::string(text), std::string(content_type)});
    }
    connection->respond({404, "there is nothing here; see /v1/membership\n"});
  }

  void serve_operator(const HttpConnectionPtr& connection, const Request& request) {
    expect_method(request, "GET");
    if (request.target == "/healthz") return connection->respond(health());
    expect_membership();
    if (request.target == "/readyz") return connection->respond({200, "ok\n"});
    if (request.target == "/metrics") return connection->respond(metrics());
    if (request.target != "/v1/load") return connection->respond({404, "there is nothing here\n"});
    if (Monotonic::now() < warm_at_) {
      return connection->respond(
          {503, "the gateway has just started, and awaits clients' reports\n"});
    }
    connection->respond(json_response(load_json(load(), routes_->membership().uid)));
  }

  // A restart cuts every tunnel, and a new gateway serves nobody until the API server answers. So
  // work that is under way may finish on the membership that it has.
  [[nodiscard]] Response health() const {
    if (!options_.is_stale()) return {200, "ok\n"};
    return {relay_.is_idle() ? 503 : 200, "the membership's watch is stale; the log says why\n"};
  }

  void serve_membership(const HttpConnectionPtr& connection, const Request& request) {
    const auto answer = [this] { return json_response(routes_->document()); };
    const auto wait = wait_of(request);
    const auto generation = static_cast<std::uint64_t>(routes_->membership().generation);
    if (parameter(request, "after") != generation) return connection->respond(answer());
    watchers_.add(connection, wait, answer);
  }

  // Serves /v1/clients/ID, /v1/clients/ID/callers and /v1/clients/ID/tunnels/NUMBER.
  void serve_lease(const HttpConnectionPtr& connection, const Request& request) {
    const auto path = split(request.target, '/');
    if (path.size() < 3 || path[2].size() > max_client_id_length) {
      return connection->respond({400, "a client's id has 1 to 64 characters\n"});
    }
    const auto& id = path[2];
    if (path.size() == 3) return connection->respond(change_lease(id, request));
    if (path.size() == 4 && path[3] == "callers") {
      expect_method(request, "GET");
      return clients_.await_callers(connection, id, parameter(request, "after").value_or(0),
                                    wait_of(request));
    }
    const auto tunnel = parse_number(path.back());
    if (path.size() != 5 || path[3] != "tunnels" || !tunnel) {
      return connection->respond({404, "there is nothing here\n"});
    }
    if (request.method == "DELETE") {
      relay_.close(id, *tunnel);
      return connection->respond({});
    }
    expect_method(request, "POST");
    relay_.resume(connection, id, *tunnel, parameter(request, "received").value_or(0));
  }

  Response change_lease(const std::string& id, const Request& request) {
    if (request.method == "DELETE") {
      clients_.remove(id, parameter(request, "context"));
      return {};
    }
    expect_method(request, "PUT");
    auto report = parse_report(request.body, routes_->membership(), Monotonic::now());
    if (const auto* fault = std::get_if<std::string>(&report)) return {400, *fault + "\n"};
    return clients_.report(id, std::get<Report>(std::move(report)));
  }

  void expect_membership() const {
    if (!routes_) throw HttpError{{503, "the gateway has not read the membership yet\n"}};
  }

  [[nodiscard]] Load load() const {
    return total_load(clients_.reports(), routes_->membership(), Monotonic::now());
  }

  [[nodiscard]] Response metrics() const {
    return {200, metrics_text(relay_.counts(), clients_.reports().size(), load()),
            http::prometheus_text};
  }

  Options options_;
  Relay relay_;
  Clients clients_;
  Observer observer_;
  asio::steady_timer next_record_{io};
  LongPoll watchers_;
  std::shared_ptr<const RoutingTable> routes_;
  Monotonic::time_point warm_at_;
};

Gateway::Gateway(Options options) : state_(std::make_unique<State>(std::move(options))) {}
Gateway::~Gateway() = default;

std::uint16_t Gateway::port() const { return state_->for_clients->port(); }
std::uint16_t Gateway::metrics_port() const { return state_->for_operator->port(); }

void Gateway::run() { state_->io.run(); }
void Gateway::stop() { state_->io.stop(); }

void Gateway::set_membership(topology::Membership membership) {
  // The table is built on this thread, so that a large cluster does not hold up the tunnels.
  asio::post(state_->io, [this, routes = std::make_shared<RoutingTable>(std::move(membership))] {
    state_->set_routes(routes);
  });
}

}  // namespace tensor::gateway
