// Hooks into the gRPC server that libtensorflow builds, which its C API does not expose.
// start_server() calls these, before any client can connect.
#pragma once

#include <vector>

#include "worker/activity.hpp"

namespace grpc {
class Service;
}

namespace tensor::worker {

// Makes the gRPC server that TensorFlow builds afterwards count its requests, answer gRPC health
// checks, allow keepalive pings and offer `services`. All must live as long as the process.
void install_grpc_hooks(Activity& activity, std::vector<grpc::Service*> services);

}  // namespace tensor::worker
