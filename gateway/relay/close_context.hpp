// Encodes TensorFlow's CloseContext call, which frees what a task holds for a client. The gateway
// makes it on behalf of a client that has died.
#pragma once

#include <cstdint>
#include <limits>

#include "lib/net/grpc_call.hpp"

namespace tensor::gateway {

// Returns all that the caller sends, from the connection's first byte.
[[nodiscard]] inline std::string close_context_call(std::uint64_t context_id) {
  // The request is two fixed64 fields, so it is written without linking protobuf.
  const auto field = [](unsigned number, std::uint64_t value) {
    std::string bytes{static_cast<char>(number << 3U | 1U)};
    for (int byte = 0; byte < 8; ++byte, value >>= 8U) bytes += static_cast<char>(value);
    return bytes;
  };
  // The second is the context's view id. A task ignores the call if its own view is newer.
  const auto request = field(1, context_id) + field(2, std::numeric_limits<std::uint64_t>::max());
  return net::GrpcCall("task", "/tensorflow.eager.EagerService/CloseContext", request)
      .take_output();
}

}  // namespace tensor::gateway
