// Ends the steps of a graph whose caller has given up. TensorFlow misses a cancellation that comes
// before it has started on the call, as it does to a worker that was frozen. That step would wait
// for good for tensors from its peers, keep its memory, and keep both ends from draining.
#pragma once

#include <grpcpp/support/server_interceptor.h>

namespace tensor::worker {

// Returns a new gRPC interceptor that notes the step in progress, or null if the call runs none.
grpc::experimental::Interceptor* watch_step(grpc::experimental::ServerRpcInfo* call);

// Aborts each step whose call was cancelled and has not ended. `port` is the server's own.
void abort_abandoned_steps(int port);

}  // namespace tensor::worker
