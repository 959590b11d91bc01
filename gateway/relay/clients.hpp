// Clients tracks the Python clients that report their load at /v1/clients, and leases each a port
// on the gateway at which tasks can call it back. Only the gateway's event loop may use it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gateway/net/long_poll.hpp"
#include "gateway/relay/load.hpp"
#include "gateway/relay/relay.hpp"

namespace tensor::gateway {

class Clients {
 public:
  Clients(asio::io_context& io, Relay& relay, Security& security, std::string pod_ip);

  // Makes or renews the lease, and answers with its address.
  Response report(HttpConnection& connection, const std::string& id, Report report);
  // Answers with the tunnels past `after` that tasks have opened, once there are any.
  void await_callers(const HttpConnectionPtr& connection, const std::string& id,
                     Relay::TunnelId after, std::chrono::milliseconds timeout);
  // Given the `context` of a client that died, this also frees what it holds on the tasks.
  void remove(const std::string& id, std::optional<std::uint64_t> context = std::nullopt);

  [[nodiscard]] std::vector<const Report*> reports() const;

 private:
  struct Client {
    explicit Client(asio::io_context& io) : lease(io) {}
    Report report;
    asio::steady_timer lease;
    std::optional<net::Listener> listener;
    LongPoll callers;
  };
  void end_lease_after(const std::string& id, std::chrono::seconds delay,
                       std::optional<std::uint64_t> context);
  void accept(const std::string& id, Socket task);

  asio::io_context& io_;
  Relay& relay_;
  Security& security_;
  std::string pod_ip_;
  std::map<std::string, Client> clients_;
};

}  // namespace tensor::gateway
