// Writes and reads the messages between the gateways of a federation. A gateway
// reports its clients' load to each peer as a client would, and gets the peer's tasks in return.
// These are pure functions.
#pragma once

#include "gateway/relay/load.hpp"

namespace tensor::gateway {

// Returns the body for PUT /v1/sites/SITE, given the load of this gateway's own clients.
[[nodiscard]] std::string site_report(const Peer& peer, const RoutingTable& table,
                                      const Load& load);

// Returns the response to such a report, or throws InputError if it is from another federation.
[[nodiscard]] std::string site_response(const std::string& site, std::string_view report,
                                        const RoutingTable& table, bool reaches_it);

// Updates `peer` from its response. Throws InputError unless that is from the registered cluster.
void apply_site_response(Peer& peer, std::string_view response,
                         const topology::Federation& federation);

// Returns the load to scale for. An overflow site leaves out what the other sites have room for.
[[nodiscard]] Load local_share(Load load, const RoutingTable& table);

}  // namespace tensor::gateway
