#include "worker/own_server.hpp"

#include <stdexcept>

#include <grpcpp/generic/generic_stub.h>

namespace tensor::worker {

OwnServer::OwnServer(int port) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetMaxReceiveMessageSize(-1);
  channel_ = grpc::CreateCustomChannel("ipv4:127.0.0.1:" + std::to_string(port),
                                       grpc::InsecureChannelCredentials(), arguments);
}

grpc::Status OwnServer::call(const std::string& method, const grpc::ByteBuffer& request,
                             grpc::ByteBuffer& response, grpc::ClientContext& context) const {
  context.set_wait_for_ready(true);
  grpc::Status status;
  grpc::CompletionQueue queue;
  const auto call = grpc::GenericStub(channel_).PrepareUnaryCall(&context, method, request, &queue);
  call->StartCall();
  call->Finish(&response, &status, &status);
  void* tag = nullptr;
  bool ok = false;
  queue.Next(&tag, &ok);
  return status;
}

grpc::Status OwnServer::call(const std::string& method, const std::string& request) const {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::minutes(1));
  const grpc::Slice bytes(request);
  grpc::ByteBuffer response;
  return call(method, grpc::ByteBuffer(&bytes, 1), response, context);
}

void call_self(int port, const std::string& method, const std::string& request) {
  const auto status = OwnServer(port).call(method, request);
  if (!status.ok()) throw std::runtime_error(method + " failed: " + status.error_message());
}

}  // namespace tensor::worker
