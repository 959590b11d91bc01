// Opens the port of the health checks before any library's initialisers run. TensorFlow's take long
// enough for the kubelet's first probe to be refused, which would leave a Warning on a healthy pod.
// That probe now waits in the backlog instead.
#pragma once

namespace tensor::worker {

// Returns the listening socket. It is -1 if the worker has any argument, which may name another
// port, or if listening failed.
[[nodiscard]] int early_listener();

}  // namespace tensor::worker
