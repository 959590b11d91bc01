#include "worker/ops_service.hpp"

#include <filesystem>
#include <fstream>
#include <mutex>
#include <sstream>

#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/proto_utils.h>
#include <grpcpp/support/method_handler.h>
#include <unistd.h>

#include "domain/topology/names.hpp"
#include "domain/topology/ops.pb.h"
#include "worker/own_server.hpp"
#include "worker/wire.pb.h"

namespace tensor::worker {
namespace {

using topology::proto::Recording;
using topology::proto::RecordRequest;

constexpr int every_op = 3;  // Lower levels leave cheap ops out.

class OpsService final : public grpc::Service {
 public:
  explicit OpsService(int port) : port_(port) {
    AddMethod(new grpc::internal::RpcServiceMethod(
        topology::record_method, grpc::internal::RpcMethod::NORMAL_RPC,
        new grpc::internal::RpcMethodHandler<OpsService, RecordRequest, Recording>(
            &OpsService::record, this)));
  }

 private:
  grpc::Status record(grpc::ServerContext*, const RecordRequest* wanted, Recording* recording) {
    const auto milliseconds = wanted->milliseconds();
    if (milliseconds == 0 || milliseconds > 1000 * topology::max_recording_seconds) {
      return {grpc::StatusCode::INVALID_ARGUMENT, "the duration is out of range"};
    }
    const std::unique_lock alone(mutex_, std::try_to_lock);
    if (!alone) return {grpc::StatusCode::FAILED_PRECONDITION, "it is being recorded already"};
    const auto folder = std::filesystem::path("/tmp") / ("tensor-ops-" + std::to_string(getpid()));
    ProfileRequest request;
    request.set_duration_ms(milliseconds);
    request.set_repository_root(folder);
    request.set_session_id("run");
    request.set_host_name("task");
    auto& options = *request.mutable_opts();
    options.set_version(1);
    options.set_duration_ms(milliseconds);
    options.set_host_tracer_level(every_op);
    options.set_device_tracer_level(1);
    grpc::Status status;
    try {
      call_self(port_, "/tensorflow.ProfilerService/Profile", request.SerializeAsString());
      std::ostringstream bytes;
      bytes << std::ifstream(folder / "run/task.xplane.pb", std::ios::binary).rdbuf();
      recording->set_xspace(std::move(bytes).str());
    } catch (const std::runtime_error& error) {
      status = {grpc::StatusCode::INTERNAL, error.what()};
    }
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
    return status;
  }

  int port_;
  std::mutex mutex_;
};

}  // namespace

grpc::Service& make_ops_service(int port) { return *new OpsService(port); }

}  // namespace tensor::worker
