// Parts holds the state of a running gateway. gateway.cpp keeps it up to date, and routes.cpp
// answers requests from it. Only the event loop may use it.
#pragma once

#include "gateway/federation/reports.hpp"
#include "gateway/federation/sites.hpp"
#include "gateway/gateway.hpp"
#include "gateway/relay/clients.hpp"

namespace tensor::gateway {

struct Parts {
  Options options;
  Sites::Publish on_new_table;
  asio::io_context io{1};
  Security security;
  Relay relay{io, Admission(options.max_connections, options.queue_length_limit), security};
  Clients clients{io, relay, security, options.pod_ip};
  Observer observer{options.read_resource, options.read_lease};
  LongPoll awaiting_membership;
  LongPoll awaiting_work;
  std::shared_ptr<const RoutingTable> table;  // Null until the first membership has been read.
  Monotonic::time_point warm_at;              // The end of Options::warm_up.
  SiteReports site_reports;
  Sites sites{options.pod_ip, on_new_table};  // Declared last, so that its threads end first.

  [[nodiscard]] Load load() const { return site_reports.load(clients.reports(), *table); }
};

}  // namespace tensor::gateway
