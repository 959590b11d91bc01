#include "worker/session_holds.hpp"

#include <thread>

#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/proto_utils.h>
#include <grpcpp/support/method_handler.h>

#include "worker/grpc_hooks.hpp"
#include "worker/wire.pb.h"

namespace tensor::worker {
namespace {

constexpr auto between_looks = std::chrono::milliseconds(250);

class SessionHolds final : public grpc::Service {
 public:
  explicit SessionHolds(int port) : port_(port) {
    AddMethod(new grpc::internal::RpcServiceMethod(
        "/tensor.Sessions/Hold", grpc::internal::RpcMethod::NORMAL_RPC,
        new grpc::internal::RpcMethodHandler<SessionHolds, CloseSessionRequest,
                                             CloseSessionRequest>(&SessionHolds::hold, this)));
  }

 private:
  // NOLINTNEXTLINE(readability-make-member-function-const): gRPC takes no const handler.
  grpc::Status hold(grpc::ServerContext* call, const CloseSessionRequest* session,
                    CloseSessionRequest*) {
    while (!call->IsCancelled()) std::this_thread::sleep_for(between_looks);
    try {
      call_self(port_, "/tensorflow.MasterService/CloseSession", session->SerializeAsString());
    } catch (const std::runtime_error& error) {
      return {grpc::StatusCode::NOT_FOUND, error.what()};  // The client has closed it already.
    }
    return grpc::Status::OK;
  }

  int port_;
};

}  // namespace

grpc::Service& make_session_holds(int port) { return *new SessionHolds(port); }

}  // namespace tensor::worker
