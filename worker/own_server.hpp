// Calls this process's own gRPC server, which is the only way to TensorFlow's services in it.
#pragma once

#include <memory>
#include <string>

#include <grpcpp/grpcpp.h>

namespace tensor::worker {

// A connection to that server, for unary methods. Thread-safe.
class OwnServer {
 public:
  explicit OwnServer(int port);

  [[nodiscard]] grpc::Status call(const std::string& method, const grpc::ByteBuffer& request,
                                  grpc::ByteBuffer& response, grpc::ClientContext& context) const;
  // This one drops the response, and gives up after a minute.
  [[nodiscard]] grpc::Status call(const std::string& method, const std::string& request) const;

 private:
  std::shared_ptr<grpc::Channel> channel_;
};

// Makes one call on a connection of its own. Throws std::runtime_error.
void call_self(int port, const std::string& method, const std::string& request);

}  // namespace tensor::worker
