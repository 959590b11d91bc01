// Encodes TensorFlow's CloseContext call, which frees what a task holds for a client. The gateway
// makes it for clients that died. It is the gateway's only call, so gRPC is not linked for it.
#pragma once

#include <cstdint>
#include <string>

namespace tensor::gateway {

// Returns all that an HTTP/2 client sends for the call, from the connection's first byte.
[[nodiscard]] std::string close_context_call(std::uint64_t context_id);

}  // namespace tensor::gateway
