// Relay serves HTTP CONNECT: it checks the target, waits for admission, dials the task and owns the
// Tunnel. It also holds the tunnels that tasks open to clients. Only the event loop may use it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gateway/http/connection.hpp"
#include "gateway/http/security.hpp"
#include "gateway/relay/admission.hpp"
#include "gateway/relay/metrics.hpp"
#include "gateway/relay/routing_table.hpp"
#include "gateway/relay/tunnel.hpp"

namespace tensor::gateway {

class Relay {
 public:
  using TunnelId = std::uint64_t;

  Relay(asio::io_context& io, Admission admission, const Security& security);

  [[nodiscard]] bool is_idle() const { return tunnels_.empty(); }

  // Takes a new table, and closes the tunnels to tasks that are gone, which may never hang up.
  void set_table(std::shared_ptr<const RoutingTable> table);
  // Call set_table() before these two.
  [[nodiscard]] const RoutingTable& table() const { return *table_; }
  void connect(const HttpConnectionPtr& connection, const Request& request);

  // Holds a task's connection until `client` takes it with `resume`.
  TunnelId offer(const std::string& client, Socket task);
  void resume(const HttpConnectionPtr& connection, const std::string& client, TunnelId id,
              std::uint64_t received);
  void close(const std::string& client, TunnelId id);
  void close_all(const std::string& client);
  [[nodiscard]] std::vector<TunnelId> offered(const std::string& client, TunnelId after) const;

  // Has every Native task free what it holds for a client that has died.
  void close_context(std::uint64_t context_id);

  [[nodiscard]] RelayCounts counts() const;

 private:
  struct Connect {
    HttpConnectionPtr connection;
    std::string client;
    std::string target;
    bool resumable = false;
  };
  struct Dial {
    Destination destination;
    std::function<void()> cancel;
  };
  struct Open {
    std::shared_ptr<Tunnel> tunnel;
    std::string client;
    std::optional<Destination> destination;  // Absent if a task opened the tunnel.
  };

  std::optional<Destination> find_or_refuse(const Connect& call);
  void check_fairness(Admission::Ticket ticket);
  std::function<void()> dial(const Destination& destination, net::Opened done);
  void dial_for(const Connect& call);
  void release(const std::string& client);
  std::pair<TunnelId, Tunnel&> add(Socket task, const std::string& client, bool resumable,
                                   const std::optional<Destination>& destination);
  template <typename Predicate>
  void close_if(Predicate predicate);

  asio::io_context& io_;
  Admission admission_;
  const Security& security_;
  std::shared_ptr<const RoutingTable> table_;
  std::map<Admission::Ticket, Connect> queued_;
  std::map<TunnelId, Dial> dials_;
  std::map<TunnelId, Open> tunnels_;
  std::uint64_t last_id_;
  RelayCounts counts_;
};

}  // namespace tensor::gateway
