// The service `tensor.Sessions`, which adds to TensorFlow's master what a distant client needs.
// `Hold` ties a session, or a container of variables, to an open call, and frees it when that call
// ends. TensorFlow would keep both for good. `Run` takes a stream of RunStep requests, and runs
// them one after another, so that a client can send steps without waiting for the last one's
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
