// Serves `tensor.Sessions`, which adds two methods to TensorFlow's master. `Hold` ties a session,
// or a container of variables, to an open call, and frees it when that call ends. `Run` takes a
// stream of RunStep requests and runs them in order, so that a client need not wait for each
// result.
#pragma once

#include "worker/kind.hpp"

namespace grpc {
class Service;
}

namespace tensor::worker {

// The service lives as long as the process. `port` is that of the server that it will be part of.
[[nodiscard]] grpc::Service& make_sessions_service(int port, const Kind& kind);

}  // namespace tensor::worker
