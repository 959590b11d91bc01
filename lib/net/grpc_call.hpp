// GrpcCall is the client's side of one unary gRPC call. It does no I/O: its user moves the bytes.
// It is built on nghttp2, so that the CLI and the gateway need not link gRPC's far larger library.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

struct nghttp2_session;

namespace tensor::net {

class GrpcCall {
 public:
  GrpcCall(const std::string& authority, const std::string& method, const std::string& request);
  GrpcCall(const GrpcCall&) = delete;
  GrpcCall& operator=(const GrpcCall&) = delete;

  // Returns the bytes to send now. The first call returns all of a request of under 64 KiB.
  [[nodiscard]] std::string take_output();
  // Takes bytes from the server. Throws std::runtime_error if they are not HTTP/2, or pass 1 GiB.
  void receive(std::string_view bytes);
  [[nodiscard]] bool ended() const { return ended_; }
  // Returns the response's message, or throws std::runtime_error if the call failed.
  [[nodiscard]] std::string take_response();

 private:
  void start_session();

  std::string unsent_;
  std::string response_;
  std::map<std::string, std::string> headers_;
  bool ended_ = false;
  std::shared_ptr<nghttp2_session> session_;
};

}  // namespace tensor::net
