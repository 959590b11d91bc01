// Clients tracks the Python clients that report their load at /v1/clients, and leases each a port
// on the gateway at which tasks can call it back. Only the gateway's event loop may use it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gateway/activity/activity.hpp"
#include "gateway/activity/shares.hpp"
#include "gateway/http/long_poll.hpp"
#include "gateway/relay/load.hpp"
#include "gateway/relay/relay.hpp"

namespace tensor::gateway {

class Clients {
 public:
  Clients(asio::io_context& io, Relay& relay, Security& security, std::string pod_ip);

  // Makes or renews the lease. The response has its address, and the client's share of the tasks.
  Response report(HttpConnection& connection, const std::string& id, Report report,
                  const Json& body);
  // Responds with the tunnels past `after` that tasks have opened, once there are any.
  void await_callers(const HttpConnectionPtr& connection, const std::string& id,
                     Relay::TunnelId after, std::chrono::milliseconds timeout);
  // Ends the lease. Given the `context` of a client that died, it also frees its state on tasks.
  void leave(const std::string& id, std::optional<std::uint64_t> context, const Json& last_report);
  // Ends the work of the clients that have this name. Returns false if there is none.
  bool disconnect(const std::string& name);

  // Returns whether a CONNECT request is from a client that has been disconnected.
  [[nodiscard]] bool is_disconnected(const Request& request) const;
  [[nodiscard]] static Response gone() { return {410, "this client has been disconnected\n"}; }
  [[nodiscard]] const Activity& activity() const { return activity_; }
  [[nodiscard]] std::vector<const Report*> reports() const;

 private:
  struct Client {
    explicit Client(asio::io_context& io) : lease(io) {}
    Report report;
    asio::steady_timer lease;
    std::optional<net::Listener> listener;
    LongPoll callers;
    std::map<std::string, Share> shares;
  };
  void remove(const std::string& id, std::optional<std::uint64_t> context, Presence how);
  Json share_out(Client& client);
  void end_lease_after(const std::string& id, std::chrono::seconds delay,
                       std::optional<std::uint64_t> context);
  void accept(const std::string& id, Socket task);

  asio::io_context& io_;
  Relay& relay_;
  Security& security_;
  std::string pod_ip_;
  std::map<std::string, Client> clients_;
  Activity activity_;
};

}  // namespace tensor::gateway
