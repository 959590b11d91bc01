#include "gateway/relay/relay.hpp"

#include <asio/post.hpp>

#include "gateway/relay/close_context.hpp"
#include "lib/support/clock.hpp"

namespace tensor::gateway {
namespace {

// Tunnels can last for days, so queueing alone would let one client keep every place. A request
// that has waited this long takes one from a client that holds more than its share.
constexpr auto eviction_delay = std::chrono::seconds(2);

// Sizes a tunnel's replay buffer: enough for most cuts, but small once tunnels are many.
std::size_t replay_bytes(std::size_t open_tunnels) {
  return std::size_t{1024} * (open_tunnels < 128 ? 1024 : 32);
}

// Returns the caller's name. A header wins, as through a port-forward everyone has one address.
std::string client_of(const HttpConnection& connection, const Request& request) {
  for (const char* header : {"tensor-client", "proxy-authorization"}) {
    if (auto name = request.header(header); !name.empty()) return name;
  }
  return connection.peer_ip();
}

std::string ok_head(const std::string& header = "") {
  return "HTTP/1.1 200 OK\r\n" + header + (header.empty() ? "" : "\r\n") + "\r\n";
}

}  // namespace

// Ids start from the time, so that a client never takes a new gateway's tunnel for an old one's.
Relay::Relay(asio::io_context& io, Admission admission, const Security& security)
    : io_(io),
      admission_(std::move(admission)),
      security_(security),
      last_id_(static_cast<std::uint64_t>(wall_time().time_since_epoch().count()) * 1000) {}

template <typename Predicate>
void Relay::close_if(Predicate predicate) {
  std::vector<std::shared_ptr<Tunnel>> matching;
  for (const auto& [id, open] : tunnels_) {
    if (predicate(open)) matching.push_back(open.tunnel);
  }
  for (const auto& tunnel : matching) tunnel->close();
}

void Relay::set_table(std::shared_ptr<const RoutingTable> table) {
  table_ = std::move(table);
  for (const auto& [id, attempt] : dials_) {
    if (!table_->still_has(attempt.destination)) attempt.cancel();
  }
  close_if(
      [&](const Open& open) { return open.destination && !table_->still_has(*open.destination); });
}

void Relay::connect(const HttpConnectionPtr& connection, const Request& request) {
  const Connect call{connection, client_of(*connection, request), request.target,
                     !request.header("tensor-client").empty()};
  if (!find_or_refuse(call)) return;
  const auto ticket = ++last_id_;
  switch (admission_.arrive(call.client, ticket)) {
    case Admission::Decision::Admitted:
      return dial_for(call);
    case Admission::Decision::Refused:
      ++counts_.overloaded;
      return connection->respond({503, "all connections are in use, and the queue is full\n"});
    case Admission::Decision::Queued:
      queued_.emplace(ticket, call);
      connection->on_hangup([this, ticket, client = call.client] {
        admission_.leave_queue(client, ticket);
        queued_.erase(ticket);
      });
      return check_fairness(ticket);
  }
}

Relay::TunnelId Relay::offer(const std::string& client, Socket task) {
  const auto [id, tunnel] = add(std::move(task), client, true, std::nullopt);
  tunnel.detach();
  return id;
}

void Relay::resume(const HttpConnectionPtr& connection, const std::string& client, TunnelId id,
                   std::uint64_t received) {
  const auto found = tunnels_.find(id);
  if (found == tunnels_.end() || found->second.client != client) {
    return connection->respond({404, "there is no such tunnel\n"});
  }
  auto& tunnel = *found->second.tunnel;
  if (!tunnel.can_resume(received)) {
    tunnel.close();
    return connection->respond({410, "the bytes that were lost are no longer kept\n"});
  }
  if (received > 0) ++counts_.resumed;
  tunnel.attach(connection->hand_over(),
                ok_head("Tensor-Received: " + std::to_string(tunnel.received_from_client())),
                received);
}

void Relay::close(const std::string& client, TunnelId id) {
  const auto found = tunnels_.find(id);
  if (found != tunnels_.end() && found->second.client == client) found->second.tunnel->close();
}

void Relay::close_all(const std::string& client) {
  close_if([&](const Open& open) { return open.client == client; });
}

std::vector<Relay::TunnelId> Relay::offered(const std::string& client, TunnelId after) const {
  std::vector<TunnelId> ids;
  for (auto open = tunnels_.upper_bound(after); open != tunnels_.end(); ++open) {
    if (!open->second.destination && open->second.client == client) ids.push_back(open->first);
  }
  return ids;
}

void Relay::close_context(std::uint64_t context_id) {
  for (const auto& destination : table_->native_tasks()) {
    dial(destination, [context_id](const std::string& failure, Socket socket) {
      if (failure.empty()) send_and_forget(std::move(socket), close_context_call(context_id));
    });
  }
}

RelayCounts Relay::counts() const {
  auto counts = counts_;
  counts.connections = admission_.held();
  counts.refused = security_.refused;
  counts.queued = admission_.queued();
  return counts;
}

std::optional<Destination> Relay::find_or_refuse(const Connect& call) {
  auto destination = table_->find(call.target);
  if (!destination) {
    ++counts_.forbidden;
    call.connection->respond(
        {403, "the target is no member of this cluster; see /v1/membership\n"});
  }
  return destination;
}

void Relay::check_fairness(Admission::Ticket ticket) {
  queued_.at(ticket).connection->after(eviction_delay, [this, ticket] {
    check_fairness(ticket);
    const auto greedy = admission_.over_its_share(queued_.at(ticket).client);
    if (!greedy) return;
    Tunnel* quietest = nullptr;
    for (const auto& [id, open] : tunnels_) {
      if (open.client != *greedy || !open.destination) continue;
      if (quietest == nullptr || open.tunnel->last_used() < quietest->last_used()) {
        quietest = open.tunnel.get();
      }
    }
    if (quietest == nullptr) return;
    ++counts_.evicted;
    quietest->close();
  });
}

std::function<void()> Relay::dial(const Destination& destination, net::Opened done) {
  return net::dial(io_,
                   {destination.ip, static_cast<std::uint16_t>(destination.port), security_.context,
                    destination.server_name, true},
                   std::move(done));
}

void Relay::dial_for(const Connect& call) {
  const auto destination = find_or_refuse(call);  // It may have left during the wait.
  if (!destination) return release(call.client);
  const auto attempt = ++last_id_;
  const auto done = [this, call, destination, attempt](const std::string& failure, Socket task) {
    dials_.erase(attempt);
    if (!failure.empty() || !table_->still_has(*destination)) {
      ++counts_.unreachable;
      const auto cause = destination->ip.empty() ? "it has no IP yet"
                         : failure.empty()       ? "it has just left"
                                                 : failure;
      call.connection->respond({502, "cannot reach that member: " + cause + "\n"});
      return release(call.client);
    }
    ++counts_.opened;
    const auto [id, tunnel] = add(std::move(task), call.client, call.resumable, destination);
    const auto header = call.resumable ? "Tensor-Tunnel: " + std::to_string(id) : "";
    tunnel.attach(call.connection->hand_over(),
                  call.connection->speaks_http() ? ok_head(header) : "");
  };
  dials_.emplace(attempt, Dial{*destination, dial(*destination, done)});
}

void Relay::release(const std::string& client) {
  const auto ticket = admission_.release(client);
  if (!ticket) return;
  auto call = std::move(queued_.extract(*ticket).mapped());
  call.connection->stop_waiting();
  asio::post(io_, [this, call = std::move(call)] { dial_for(call); });
}

std::pair<Relay::TunnelId, Tunnel&> Relay::add(Socket task, const std::string& client,
                                               bool resumable,
                                               const std::optional<Destination>& destination) {
  const TunnelId id = ++last_id_;
  const auto kept = resumable ? replay_bytes(tunnels_.size()) : 0;
  const auto tunnel = std::make_shared<Tunnel>(std::move(task), kept, [this, id] {
    const auto open = std::move(tunnels_.extract(id).mapped());
    if (open.destination) release(open.client);
  });
  tunnels_.emplace(id, Open{tunnel, client, destination});
  return {id, *tunnel};
}

}  // namespace tensor::gateway
