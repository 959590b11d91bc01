// Wraps Linux's splice(2), with which a Tunnel relays bulk data without copying it. All tunnels
// share one pipe, so only the gateway's event loop may call it.
#pragma once

#include <cstddef>
#include <string>

namespace tensor::gateway {

// Moves up to `limit` bytes between non-blocking sockets, and returns how many it took. What `to`
// does not take at once goes in `unsent`. A failure shows in the next ordinary read or write.
std::size_t splice_some(int from, int to, std::size_t limit, std::string& unsent);

}  // namespace tensor::gateway
