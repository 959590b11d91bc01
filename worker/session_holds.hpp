// Closes a session once the client that made it is gone. TensorFlow's master would keep it, with
// its variables, for good. So the client keeps a call open, and that call's end closes the session.
#pragma once

namespace grpc {
class Service;
}

namespace tensor::worker {

// The service lives as long as the process. `port` is that of the server that it will be part of.
[[nodiscard]] grpc::Service& make_session_holds(int port);

}  // namespace tensor::worker
