#include "gateway/gateway.hpp"

#include <algorithm>
#include <stdexcept>

#include <asio/post.hpp>

#include "domain/topology/site_endpoint.hpp"
#include "gateway/federation/exchange.hpp"
#include "gateway/federation/sites.hpp"
#include "gateway/page/page_files.hpp"
#include "gateway/relay/clients.hpp"
#include "lib/support/input_error.hpp"
#include "lib/support/json.hpp"
#include "lib/support/text.hpp"
#include "lib/tls/watcher.hpp"

namespace tensor::gateway {
namespace {

constexpr std::uint64_t default_wait_seconds = 30;
constexpr std::uint64_t max_wait_seconds = 300;
constexpr std::uint64_t max_hold_milliseconds = 60'000;
constexpr std::size_t max_client_id_length = 64;
constexpr std::size_t max_site_reports = 256;
constexpr Duration between_shares{250};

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

// The Python package learns from this answer which Secret to read.
std::string demand_for_tls(const std::string& secret) {
  auto text = serialise({426, "this cluster takes only TLS, with a certificate from the Secret " +
                                  secret + "; `kubectl tensor forward` adds that for you\n"},
                        false);
  return text.insert(text.find('\n') + 1, "Upgrade: TLS/1.3\r\nTensor-Secret: " + secret + "\r\n");
}

std::optional<Request> implied_request(const Socket& caller) {
  const auto target = topology::parse_site_endpoint(caller.server_name());
  if (!target) return std::nullopt;
  return Request{.method = "CONNECT", .target = target->text()};
}

// A port-forward ends inside the pod. Istio's sidecar passes strangers on from 127.0.0.6, so not
// all of loopback counts.
bool is_port_forward(const Socket& caller) {
  std::error_code gone;
  const auto address = caller.tcp.remote_endpoint(gone).address().to_string();
  return address == "127.0.0.1" || address == "::ffff:127.0.0.1" || address == "::1";
}

}  // namespace

class Gateway::State {
 public:
  explicit State(Options options)
      : options_(std::move(options)),
        relay_(io, Admission(options_.max_connections, options_.queue_length_limit), security_),
        clients_(io, relay_, security_, options_.pod_ip),
        observer_(options_.read_resource, options_.read_lease),
        sites_(options_.pod_ip, [this](std::shared_ptr<const RoutingTable> routes) {
          asio::post(io, [this, routes = std::move(routes)] { set_routes(routes); });
        }) {
    std::error_code malformed;
    asio::ip::make_address(options_.pod_ip, malformed);
    if (malformed) {
      throw std::runtime_error("POD_IP must be an IP address, not \"" + options_.pod_ip + "\"");
    }
    if (!options_.tls_folder.empty()) follow_certificate();
    listen(for_clients, options_.port, securely(&State::serve_client));
    if (const auto port = options_.keyed_port) listen(keyed_, *port, securely(&State::serve_keyed));
    // The kubelet and Prometheus have no certificate, and their port leads to no task.
    listen(for_operator, options_.metrics_port,
           [server = server_for(&State::serve_operator)](Socket caller) {
             HttpConnection::serve(std::move(caller), server);
           });
  }

  // The table is built on the caller's thread, so that a large one does not hold up the tunnels.
  void set_membership(topology::Membership membership) {
    sites_.set_membership(std::move(membership));
  }

  asio::io_context io{1};
  std::optional<net::Listener> for_clients;
  std::optional<net::Listener> for_operator;

 private:
  using Handler = void (State::*)(const HttpConnectionPtr&, const Request&);

  void follow_certificate() {
    certificate_.emplace(options_.tls_folder, [this, first = true](const auto& identity) mutable {
      auto context = tls::make_context(identity);
      sites_.set_identity(identity);
      if (std::exchange(first, false)) security_.context = context;
      asio::post(io, [this, context] { security_.context = context; });
    });
  }

  void set_routes(std::shared_ptr<const RoutingTable> routes) {
    const bool first = !routes_;
    routes_ = std::move(routes);
    relay_.set_routes(routes_);
    watchers_.answer_all();
    observer_.follow(routes_);
    keep_sharing_load();
    if (!first) return;
    warm_at_ = Monotonic::now() + options_.warm_up;
    keep_recording();
  }

  std::shared_ptr<HttpServer> server_for(Handler handler) {
    auto server = std::make_shared<HttpServer>();
    server->request_timeout = options_.request_timeout;
    server->handle = [this, handler](const HttpConnectionPtr& connection, const Request& request) {
      try {
        (this->*handler)(connection, request);
      } catch (const HttpError& error) {
        connection->respond(error.response);
      }
    };
    return server;
  }

  Security::Then securely(Handler handler) {
    const auto admitted = [server = server_for(handler)](Socket caller) {
      const auto implied = implied_request(caller);
      HttpConnection::serve(std::move(caller), server, implied);
    };
    const auto plain = [this, handler, page = server_for(&State::serve_browser)](Socket caller) {
      if (handler == &State::serve_client && is_port_forward(caller)) {
        return HttpConnection::serve(std::move(caller), page);
      }
      security_.refuse(std::move(caller), demand_for_tls_);
    };
    return [=, this](Socket caller) { security_.admit(std::move(caller), admitted, plain); };
  }

  void listen(std::optional<net::Listener>& listener, std::uint16_t port, Security::Then accept) {
    try {
      listener.emplace(io, options_.listen_address, port, std::move(accept));
    } catch (const std::system_error& error) {
      throw std::runtime_error("cannot listen on port " + std::to_string(port) + ": " +
                               error.code().message());
    }
  }

  void keep_recording() {
    observer_.record(load());
    next_record_.expires_after(Observer::interval);
    next_record_.async_wait([this](std::error_code cancelled) {
      if (!cancelled) keep_recording();
    });
  }

  void keep_sharing_load() {
    if (!routes_->membership().federation) return;
    sites_.set_load(total_load(clients_.reports(), routes_->joined(), Monotonic::now()));
    next_share_.expires_after(between_shares);
    next_share_.async_wait([this](std::error_code cancelled) {
      if (!cancelled) keep_sharing_load();
    });
  }

  void serve_client(const HttpConnectionPtr& connection, const Request& request) {
    expect_membership();
    if (request.method == "CONNECT") {
      if (!clients_.is_shut_out(request)) return relay_.connect(connection, request);
      return connection->respond({410, "this client has been disconnected\n"});
    }
    if (request.target.starts_with("/v1/activity/"))
      return connection->respond(disconnect(request));
    if (request.target.starts_with("/v1/clients/")) return serve_lease(connection, request);
    if (request.target.starts_with("/v1/sites/")) return connection->respond(serve_site(request));
    expect_method(request, "GET");
    if (request.target == "/v1/membership") return serve_membership(connection, request);
    if (request.target == "/metrics") return connection->respond(metrics());
    connection->respond(
        page(request).value_or(Response{404, "there is nothing here; see /v1/membership\n"}));
  }

  Response disconnect(const Request& request) {
    expect_method(request, "DELETE");
    if (clients_.disconnect(request.target.substr(request.target.rfind('/') + 1))) return {};
    return {404, "there is no such client\n"};
  }

  void serve_keyed(const HttpConnectionPtr& connection, const Request& request) {
    expect_membership();
    if (request.header("tensor-key") == routes_->membership().uid) {
      return serve_client(connection, request);
    }
    connection->respond({401, "this port is for the process that forwarded it\n"});
  }

  // Whoever may forward a port may see an encrypted cluster's page, which leads to no task.
  void serve_browser(const HttpConnectionPtr& connection, const Request& request) {
    if (request.method == "GET" && !request.target.starts_with("/v1/")) {
      expect_membership();
      if (const auto response = page(request)) return connection->respond(*response);
    }
    security_.refuse(connection->hand_over().socket, demand_for_tls_);
  }

  std::optional<Response> page(const Request& request) {
    if (request.target == "/page/state") {
      auto state = observer_.state(load());
      state["clients"] = clients_.activity().json(wall_time(), /*with_losses=*/true);
      return json_response(dump(state));
    }
    if (request.target == "/page/membership") return json_response(routes_->document());
    for (const auto& [path, content_type, text] : page_files) {
      if (request.target == path)
        return Response{200, std::string(text), std::string(content_type)};
    }
    return std::nullopt;
  }

  void serve_operator(const HttpConnectionPtr& connection, const Request& request) {
    expect_method(request, "GET");
    if (request.target == "/healthz") return connection->respond(health());
    expect_membership();
    if (request.target == "/readyz") return connection->respond({200, "ok\n"});
    if (request.target == "/metrics") return connection->respond(metrics());
    if (request.target == "/v1/activity") {
      return connection->respond(json_response(dump(clients_.activity().json(wall_time(), false))));
    }
    if (request.target != "/v1/load") return connection->respond({404, "there is nothing here\n"});
    if (Monotonic::now() < warm_at_) {
      return connection->respond(
          {503, "the gateway has just started, and awaits clients' reports\n"});
    }
    const auto answer = [this] {
      return json_response(load_json(load(), routes_->membership().uid, routes_->sites()));
    };
    const auto hold = std::min(parameter(request, "hold").value_or(0), max_hold_milliseconds);
    if (hold == 0 || has_work()) return connection->respond(answer());
    awaiting_work_.add(connection, std::chrono::milliseconds(hold), answer);
  }

  [[nodiscard]] bool has_work() const {
    return std::ranges::any_of(load().pending, [](const auto& job) { return job.second > 0; });
  }

  void tell_of_work() {
    if (!awaiting_work_.empty() && has_work()) awaiting_work_.answer_all();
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
    const auto generation = static_cast<std::uint64_t>(routes_->joined().generation);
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
    if (path.size() == 3) return connection->respond(change_lease(*connection, id, request));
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

  Response change_lease(HttpConnection& connection, const std::string& id, const Request& request) {
    if (request.method == "DELETE") {
      clients_.leave(id, parameter(request, "context"), parse_json(request.body));
      return {};
    }
    expect_method(request, "PUT");
    auto response = clients_.report(connection, id, report_in(request), parse_json(request.body));
    tell_of_work();
    return response;
  }

  Response serve_site(const Request& request) {
    expect_method(request, "PUT");
    const auto site = request.target.substr(request.target.rfind('/') + 1);
    try {
      auto answer = answer_for(site, request.body, *routes_, sites_.reaches(site));
      if (site_reports_.size() >= max_site_reports) site_reports_.clear();
      site_reports_[site] = report_in(request);
      tell_of_work();
      return json_response(std::move(answer));
    } catch (const InputError& error) {
      return {409, error.what() + std::string("\n")};
    }
  }

  [[nodiscard]] Report report_in(const Request& request) const {
    auto report = parse_report(request.body, routes_->joined(), Monotonic::now());
    if (const auto* fault = std::get_if<std::string>(&report))
      throw HttpError{{400, *fault + "\n"}};
    return std::get<Report>(std::move(report));
  }

  void expect_membership() const {
    if (!routes_) throw HttpError{{503, "the gateway has not read the membership yet\n"}};
  }

  [[nodiscard]] Load load() const {
    auto reports = clients_.reports();
    for (const auto& [site, report] : site_reports_) reports.push_back(&report);
    return share_of(total_load(reports, routes_->membership(), Monotonic::now()), *routes_);
  }

  [[nodiscard]] Response metrics() const {
    return {200,
            metrics_text(relay_.counts(), clients_.reports().size(), load()) +
                metrics_text(clients_.activity(), wall_time()),
            http::prometheus_text};
  }

  Options options_;
  std::string demand_for_tls_ = demand_for_tls(options_.tls_secret);
  Security security_;
  std::optional<net::Listener> keyed_;
  Relay relay_;
  Clients clients_;
  Observer observer_;
  asio::steady_timer next_record_{io};
  LongPoll watchers_;
  LongPoll awaiting_work_;
  std::shared_ptr<const RoutingTable> routes_;
  Monotonic::time_point warm_at_;
  std::map<std::string, Report> site_reports_;
  asio::steady_timer next_share_{io};
  Sites sites_;  // These two stand last, so that their threads end first.
  std::optional<tls::Watcher> certificate_;
};

Gateway::Gateway(Options options) : state_(std::make_unique<State>(std::move(options))) {}
Gateway::~Gateway() = default;

std::uint16_t Gateway::port() const { return state_->for_clients->port(); }
std::uint16_t Gateway::metrics_port() const { return state_->for_operator->port(); }

void Gateway::run() { state_->io.run(); }
void Gateway::stop() { state_->io.stop(); }

void Gateway::set_membership(topology::Membership membership) {
  state_->set_membership(std::move(membership));
}

}  // namespace tensor::gateway
