// Decides what the gateways of a federation tell each other, and what each makes of it. A gateway
// reports its clients' load to each peer as a client would, and gets the peer's tasks in return.
// These are pure functions.
#pragma once

#include "gateway/relay/load.hpp"

namespace tensor::gateway {

// Returns the body for PUT /v1/sites/SITE, given the load of this gateway's own clients.
[[nodiscard]] std::string greeting_for(const Peer& peer, const RoutingTable& routes,
                                       const Load& load);

// Returns the answer to such a body, or throws InputError if it is from another federation.
[[nodiscard]] std::string answer_for(const std::string& site, std::string_view greeting,
                                     const RoutingTable& routes, bool reaches_it);

// Takes a peer's answer in. Throws InputError if it is not from the cluster that was registered.
void take_answer(Peer& peer, std::string_view answer, const topology::Federation& federation);

// At an overflow site, this leaves out the items that the other sites have room for.
[[nodiscard]] Load share_of(Load load, const RoutingTable& routes);

}  // namespace tensor::gateway
