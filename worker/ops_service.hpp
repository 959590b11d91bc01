// Serves `kubectl tensor ops` on TensorFlow's own port, and so under the same TLS. TensorFlow's
// profiler only writes a file beside the worker, which this sends back.
#pragma once

namespace grpc {
class Service;
}

namespace tensor::worker {

// The service lives as long as the process. `port` is that of the server that it will be part of.
[[nodiscard]] grpc::Service& make_ops_service(int port);

}  // namespace tensor::worker
