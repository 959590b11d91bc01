// Ends the steps of a graph whose caller has given up. TensorFlow misses a cancellation that comes
// before it has started on the call, as it does to a worker that was frozen. That step would wait
// for good for tensors from its peers, keep its memory, and keep both ends from draining.
#pragma once

#include <memory>

#include <grpcpp/support/server_interceptor.h>

namespace tensor::worker {

// Its interceptors note each step under way.
[[nodiscard]] std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface> watch_steps();

// Aborts each step whose call is cancelled, and yet unanswered. `port` is the server's own.
void abort_abandoned_steps(int port);

}  // namespace tensor::worker
