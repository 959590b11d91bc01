// Makes one gRPC call to a task through the gateway, on nghttp2, which is a small part of gRPC's
// own library in size.
#pragma once

#include <string>

#include "lib/support/clock.hpp"

namespace tensor::cli {

struct GrpcCall {
  int gateway_port = 0;  // This is on loopback.
  std::string target;
  std::string method;
  std::string request;
  Duration timeout;  // This bounds each silence.
};

// Returns the answer's bytes, or throws std::runtime_error.
[[nodiscard]] std::string call_task(const GrpcCall& call);

}  // namespace tensor::cli
