#include "gateway/routes.hpp"

#include <algorithm>

#include <fnmatch.h>

#include "gateway/page/page_files.hpp"
#include "lib/support/input_error.hpp"
#include "lib/support/json.hpp"
#include "lib/support/text.hpp"

namespace tensor::gateway {
namespace {

constexpr std::uint64_t default_wait_seconds = 30;
constexpr std::uint64_t max_wait_seconds = 300;
constexpr std::uint64_t max_hold_milliseconds = 60'000;
constexpr std::size_t max_client_id_length = 64;

// A handler throws this to end its request with an error.
struct HttpError {
  Response response;
};

// One request that is being served. Its accessors throw HttpError if the request is malformed.
struct Call {
  const HttpConnectionPtr& connection;
  const Request& request;

  void respond(const Response& response) const { connection->respond(response); }

  [[nodiscard]] std::optional<std::uint64_t> parameter(const std::string& name) const {
    if (!request.query.contains(name)) return std::nullopt;
    if (const auto number = parse_number(request.query.at(name))) return number;
    throw HttpError{{400, "`" + name + "` must be a whole number\n"}};
  }

  [[nodiscard]] Seconds timeout() const {
    const auto seconds = parameter("timeout").value_or(default_wait_seconds);
    if (seconds > max_wait_seconds) throw HttpError{{400, "`timeout` is at most 300 seconds\n"}};
    return Seconds(seconds);
  }

  [[nodiscard]] std::string last_segment() const {
    return request.target.substr(request.target.rfind('/') + 1);
  }

  [[nodiscard]] std::string client_id() const {
    const auto path = split(request.target, '/');
    if (path.size() >= 3 && path[2].size() <= max_client_id_length) return path[2];
    throw HttpError{{400, "a client's id has 1 to 64 characters\n"}};
  }

  [[nodiscard]] Relay::TunnelId tunnel_id() const {
    if (const auto id = parse_number(last_segment())) return *id;
    throw HttpError{{404, "there is no such tunnel\n"}};
  }

  [[nodiscard]] Report report(const RoutingTable& table) const {
    auto report = parse_report(request.body, table.joined(), Monotonic::now());
    if (const auto* why = std::get_if<std::string>(&report)) throw HttpError{{400, *why + "\n"}};
    return std::get<Report>(std::move(report));
  }
};

bool has_work(const Parts& parts) {
  return std::ranges::any_of(parts.load().pending, [](const auto& job) { return job.second > 0; });
}

// Answers the operator's held GET /v1/load, once a report has brought work.
void announce_work(Parts& parts) {
  if (!parts.awaiting_work.empty() && has_work(parts)) parts.awaiting_work.respond_to_all();
}

void open_tunnel(Parts& parts, const Call& call) {
  if (parts.clients.is_disconnected(call.request)) return call.respond(Clients::gone());
  parts.relay.connect(call.connection, call.request);
}

void resume_tunnel(Parts& parts, const Call& call) {
  parts.relay.resume(call.connection, call.client_id(), call.tunnel_id(),
                     call.parameter("received").value_or(0));
}

void close_tunnel(Parts& parts, const Call& call) {
  parts.relay.close(call.client_id(), call.tunnel_id());
  call.respond({});
}

void get_membership(Parts& parts, const Call& call) {
  const auto document = [&parts] { return json_response(parts.table->document()); };
  const auto timeout = call.timeout();
  const auto generation = static_cast<std::uint64_t>(parts.table->joined().generation);
  if (call.parameter("after") != generation) return call.respond(document());
  parts.awaiting_membership.add(call.connection, timeout, document);
}

void put_client(Parts& parts, const Call& call) {
  const auto id = call.client_id();
  call.respond(parts.clients.report(*call.connection, id, call.report(*parts.table),
                                    parse_json(call.request.body)));
  announce_work(parts);
}

void delete_client(Parts& parts, const Call& call) {
  parts.clients.leave(call.client_id(), call.parameter("context"), parse_json(call.request.body));
  call.respond({});
}

void get_callers(Parts& parts, const Call& call) {
  parts.clients.await_callers(call.connection, call.client_id(),
                              call.parameter("after").value_or(0), call.timeout());
}

void get_activity(Parts& parts, const Call& call) {
  call.respond(json_response(dump(parts.clients.activity().json(wall_time(), false))));
}

void disconnect_client(Parts& parts, const Call& call) {
  if (parts.clients.disconnect(call.last_segment())) return call.respond({});
  call.respond({404, "there is no such client\n"});
}

void put_site(Parts& parts, const Call& call) try {
  const auto site = call.last_segment();
  auto body = site_response(site, call.request.body, *parts.table, parts.sites.reaches(site));
  parts.site_reports.put(site, call.report(*parts.table));
  announce_work(parts);
  call.respond(json_response(std::move(body)));
} catch (const InputError& error) {
  call.respond({409, error.what() + std::string("\n")});
}

void get_load(Parts& parts, const Call& call) {
  if (Monotonic::now() < parts.warm_at) {
    return call.respond({503, "the gateway has just started, and awaits clients' reports\n"});
  }
  const auto load = [&parts] {
    const auto& table = *parts.table;
    return json_response(load_json(parts.load(), table.membership().uid, table.sites()));
  };
  const auto hold = std::min(call.parameter("hold").value_or(0), max_hold_milliseconds);
  if (hold == 0 || has_work(parts)) return call.respond(load());
  parts.awaiting_work.add(call.connection, Duration(hold), load);
}

void get_metrics(Parts& parts, const Call& call) {
  call.respond({200,
                metrics_text(parts.relay.counts(), parts.clients.reports().size(), parts.load()) +
                    metrics_text(parts.clients.activity(), wall_time()),
                http::prometheus_text});
}

// A stale watch fails the liveness probe only once no tunnel is open. A restart would cut them all,
// and the new gateway would serve nobody until the API server is back.
void get_health(Parts& parts, const Call& call) {
  if (!parts.options.is_stale()) return call.respond({200, "ok\n"});
  call.respond(
      {parts.relay.is_idle() ? 503 : 200, "the membership's watch is stale; the log says why\n"});
}

// Returns a file or a data feed of the live page, if `path` is one.
std::optional<Response> page(Parts& parts, const std::string& path) {
  if (path == "/page/state") {
    auto state = parts.observer.state(parts.load());
    state["clients"] = parts.clients.activity().json(wall_time(), /*with_losses=*/true);
    return json_response(dump(state));
  }
  if (path == "/page/membership") return json_response(parts.table->document());
  const auto* file = std::ranges::find(page_files, path, &PageFile::path);
  if (file == page_files.end()) return std::nullopt;
  return Response{200, std::string(file->text), std::string(file->content_type)};
}

Response not_found() { return {404, "there is nothing here; see /v1/membership\n"}; }

void get_page(Parts& parts, const Call& call) {
  call.respond(page(parts, call.request.target).value_or(not_found()));
}

struct Route {
  std::string_view method;
  const char* path;  // A * stands for one segment. CONNECT has no path.
  void (*handle)(Parts&, const Call&);
};

constexpr Route client_routes[] = {
    {"CONNECT", "", open_tunnel},
    {"GET", "/v1/membership", get_membership},
    {"PUT", "/v1/clients/*", put_client},
    {"DELETE", "/v1/clients/*", delete_client},
    {"GET", "/v1/clients/*/callers", get_callers},
    {"POST", "/v1/clients/*/tunnels/*", resume_tunnel},
    {"DELETE", "/v1/clients/*/tunnels/*", close_tunnel},
    {"DELETE", "/v1/activity/*", disconnect_client},
    {"PUT", "/v1/sites/*", put_site},
    {"GET", "/metrics", get_metrics},
    {"GET", "/", get_page},
    {"GET", "/page/*", get_page},
};

constexpr Route operator_routes[] = {
    {"GET", "/healthz", get_health},
    {"GET", "/readyz", [](Parts&, const Call& call) { call.respond({200, "ok\n"}); }},
    {"GET", "/metrics", get_metrics},
    {"GET", "/v1/activity", get_activity},
    {"GET", "/v1/load", get_load},
};

void dispatch(std::span<const Route> routes, Parts& parts, const Call& call) {
  const auto* path = call.request.method == "CONNECT" ? "" : call.request.target.c_str();
  std::vector<std::string> allowed;
  for (const auto& route : routes) {
    if (fnmatch(route.path, path, FNM_PATHNAME) != 0) continue;
    if (route.method == call.request.method) return route.handle(parts, call);
    allowed.emplace_back(route.method);
  }
  if (allowed.empty()) return call.respond(not_found());
  call.respond({405, "this path takes " + join(allowed, " or ") + "\n"});
}

}  // namespace

void route(Parts& parts, Port port, const HttpConnectionPtr& connection,
           const Request& request) try {
  const auto refuse = [&] { demand_tls(parts, connection->hand_over().socket); };
  if (port == Port::Browser && (request.method != "GET" || request.target.starts_with("/v1/"))) {
    return refuse();
  }
  if (!parts.table && !(port == Port::Operator && request.target == "/healthz")) {
    return connection->respond({503, "the gateway has not read the membership yet\n"});
  }
  if (port == Port::Browser) {
    const auto response = page(parts, request.target);
    return response ? connection->respond(*response) : refuse();
  }
  if (port == Port::Keyed && request.header("tensor-key") != parts.table->membership().uid) {
    return connection->respond({401, "this port is for the process that forwarded it\n"});
  }
  if (port == Port::Operator) return dispatch(operator_routes, parts, {connection, request});
  dispatch(client_routes, parts, {connection, request});
} catch (const HttpError& error) {
  connection->respond(error.response);
}

void demand_tls(Parts& parts, Socket caller) {
  const auto& secret = parts.options.tls_secret;
  auto text = serialize({426, "this cluster takes only TLS, with a certificate from the Secret " +
                                  secret + "; `kubectl tensor forward` adds that for you\n"},
                        false);
  text.insert(text.find('\n') + 1, "Upgrade: TLS/1.3\r\nTensor-Secret: " + secret + "\r\n");
  parts.security.refuse(std::move(caller), text);
}

}  // namespace tensor::gateway
