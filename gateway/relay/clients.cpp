#include "gateway/relay/clients.hpp"

#include <algorithm>

#include "lib/support/json.hpp"
#include "lib/support/logging.hpp"
#include "lib/support/text.hpp"

namespace tensor::gateway {
namespace {

constexpr std::size_t max_clients = 1024;
// A lease far outlasts a report, so a client that comes back from an outage keeps its address.
constexpr auto lease_lifetime = std::chrono::minutes(2);
// While its cluster spec changes, a task may hold an old connection to a client and a new one.
constexpr std::size_t max_callers = std::size_t{2} * topology::max_tasks;
// A disconnected client has this long to learn of it, and to fetch a training's state.
constexpr Seconds grace_period{10};
// In a pod of a plain cluster, gRPC sends CONNECT itself, with the client's id as the proxy's user.
constexpr std::string_view basic = "Basic ";

void log_presence(const ClientRecord* record, Time now) {
  if (record == nullptr) return;
  log::info(std::string("client ") + state_of(*record, now), {{"client", record->name},
                                                              {"claimed_user", record->user},
                                                              {"claimed_host", record->host},
                                                              {"claimed_run", record->run}});
}

}  // namespace

Clients::Clients(asio::io_context& io, Relay& relay, Security& security, std::string pod_ip)
    : io_(io), relay_(relay), security_(security), pod_ip_(std::move(pod_ip)) {}

Response Clients::report(HttpConnection& connection, const std::string& id, Report report,
                         const Json& body) {
  if (activity_.is_disconnected(id)) return gone();
  if (!clients_.contains(id) && clients_.size() >= max_clients) {
    return {503, "the gateway already has " + std::to_string(max_clients) + " clients\n"};
  }
  auto& client = clients_.try_emplace(id, io_).first->second;
  if (!client.listener && !report.is_pure) {
    try {
      client.listener.emplace(io_, pod_ip_, 0, [this, id](Socket caller) {
        security_.admit(std::move(caller),
                        [this, id](Socket task) { accept(id, std::move(task)); });
      });
    } catch (const std::system_error& error) {
      clients_.erase(id);
      return {503, "cannot lease a port at " + pod_ip_ + ": " + error.code().message() + "\n"};
    }
  }
  // A client reports on one connection for life, so losing it suggests that the client has died.
  if (const auto context = report.context) {
    connection.on_lost([this, id, context] {
      if (clients_.contains(id)) end_lease_after(id, report_lifetime, context);
    });
  }
  client.report = std::move(report);
  end_lease_after(id, lease_lifetime, std::nullopt);
  log_presence(activity_.note(id, body, wall_time()), wall_time());
  auto response = Json::object();
  if (auto shares = share_out(client); !shares.empty()) response["share"] = std::move(shares);
  if (client.listener) {
    response["address"] = relay_.table().endpoint(pod_ip_, client.listener->port());
  }
  return json_response(dump(response));
}

// Returns the client's share of each job that others train on too. A lone client picks its own.
Json Clients::share_out(Client& client) {
  auto before = std::exchange(client.shares, {});
  auto sent = Json::object();
  for (const auto& [job, wanted] : client.report.wants) {
    std::vector<const Share*> others;
    for (const auto& [id, other] : clients_) {
      const bool is_live = client.report.received - other.report.received < report_lifetime;
      if (is_live && other.shares.contains(job)) others.push_back(&other.shares.at(job));
    }
    client.shares[job] =
        share_of(relay_.table().joined().jobs.at(job), wanted, before[job], others);
    if (!others.empty()) sent[job] = client.shares[job];
  }
  return sent;
}

void Clients::await_callers(const HttpConnectionPtr& connection, const std::string& id,
                            Relay::TunnelId after, std::chrono::milliseconds timeout) {
  const auto found = clients_.find(id);
  if (found == clients_.end()) return connection->respond({404, "there is no such client\n"});
  const auto list = [this, id, after] {
    std::vector<std::string> ids;
    for (const auto tunnel : relay_.offered(id, after)) ids.push_back(std::to_string(tunnel));
    return json_response(R"({"tunnels":[)" + join(ids, ",") + "]}");
  };
  if (!relay_.offered(id, after).empty()) return connection->respond(list());
  found->second.callers.add(connection, timeout, list);
}

void Clients::leave(const std::string& id, std::optional<std::uint64_t> context,
                    const Json& last_report) {
  if (clients_.contains(id)) activity_.note(id, last_report, wall_time());
  remove(id, context, flag_at(last_report, {"died"}) ? Presence::Lost : Presence::Left);
}

bool Clients::disconnect(const std::string& name) {
  const auto ids = activity_.find(name);
  for (const auto& id : ids) {
    log_presence(activity_.end(id, Presence::Disconnected, wall_time()), wall_time());
    auto& client = clients_.at(id);
    client.report.pending.clear();
    client.shares.clear();
    end_lease_after(id, grace_period, client.report.context);
  }
  return !ids.empty();
}

bool Clients::is_disconnected(const Request& request) const {
  auto id = request.header("tensor-client");
  if (const auto user = request.header("proxy-authorization"); user.starts_with(basic)) {
    id = base64_decode(user.substr(basic.size())).value_or(id);
  }
  return activity_.is_disconnected(id) && !clients_.contains(id);
}

void Clients::remove(const std::string& id, std::optional<std::uint64_t> context, Presence how) {
  log_presence(activity_.end(id, how, wall_time()), wall_time());
  relay_.close_all(id);
  if (activity_.is_disconnected(id)) relay_.close_all(std::string(basic) + base64_encode(id));
  if (auto client = clients_.extract(id)) client.mapped().callers.respond_to_all();
  // The context stays open if its process has reconnected under another id.
  const auto has_it = [&](const auto& other) { return other.second.report.context == context; };
  if (context && std::ranges::none_of(clients_, has_it)) relay_.close_context(*context);
}

std::vector<const Report*> Clients::reports() const {
  std::vector<const Report*> reports;
  reports.reserve(clients_.size());
  for (const auto& [id, client] : clients_) reports.push_back(&client.report);
  return reports;
}

void Clients::end_lease_after(const std::string& id, std::chrono::seconds delay,
                              std::optional<std::uint64_t> context) {
  net::call_after(clients_.at(id).lease, delay, [this, id, context] {
    const auto found = clients_.find(id);
    if (found == clients_.end()) return;
    if (found->second.lease.expiry() <= Monotonic::now()) remove(id, context, Presence::Lost);
  });
}

void Clients::accept(const std::string& id, Socket task) {
  if (!clients_.contains(id) || relay_.offered(id, 0).size() >= max_callers) return;
  relay_.offer(id, std::move(task));
  clients_.at(id).callers.respond_to_all();
}

}  // namespace tensor::gateway
