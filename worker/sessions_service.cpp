#include "worker/sessions_service.hpp"

#include <condition_variable>
#include <deque>
#include <fstream>
#include <mutex>
#include <optional>
#include <thread>

#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/proto_utils.h>
#include <grpcpp/support/method_handler.h>
#include <unistd.h>

#include "lib/support/process.hpp"
#include "worker/own_server.hpp"
#include "worker/wire.pb.h"

namespace tensor::worker {
namespace {

using grpc::ByteBuffer;
using Steps = grpc::ServerReaderWriter<ByteBuffer, ByteBuffer>;

constexpr auto poll_interval = std::chrono::milliseconds(200);
// A container is cleared again after this long, as a step that was cut short may make a variable.
constexpr auto until_steps_have_ended = std::chrono::seconds(5);

// How much more this process may use, by the machine's memory and by its container's limit.
std::uint64_t free_memory() {
  auto limit = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(getpagesize());
  for (const auto* file :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (double bytes = 0; std::ifstream(file) >> bytes) limit = std::min(limit, bytes);
  }
  return static_cast<std::uint64_t>(std::max(0.0, limit - resident_bytes()));
}

// The requests that have been read from a stream, and wait for their turn.
class Backlog {
 public:
  void add(ByteBuffer request) {
    const std::lock_guard lock(mutex_);
    requests_.emplace_back().Swap(&request);
    changed_.notify_one();
  }

  // Waits for the next request. There is none once a stop has been requested.
  std::optional<ByteBuffer> take(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, stop, [this] { return !requests_.empty(); });
    if (stop.stop_requested()) return std::nullopt;
    std::optional<ByteBuffer> request(requests_.front());
    requests_.pop_front();
    return request;
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<ByteBuffer> requests_;
};

class SessionsService final : public grpc::Service {
 public:
  SessionsService(int port, Kind kind) : port_(port), kind_(std::move(kind)) {
    namespace rpc = grpc::internal;
    AddMethod(new rpc::RpcServiceMethod(
        "/tensor.Sessions/Hold", rpc::RpcMethod::SERVER_STREAMING,
        new rpc::ServerStreamingHandler<SessionsService, HoldRequest, HoldResponse>(
            &SessionsService::hold, this)));
    AddMethod(new rpc::RpcServiceMethod(
        "/tensor.Sessions/Run", rpc::RpcMethod::BIDI_STREAMING,
        new rpc::BidiStreamingHandler<SessionsService, ByteBuffer, ByteBuffer>(
            &SessionsService::run, this)));
  }

 private:
  // NOLINTNEXTLINE(readability-make-member-function-const): gRPC takes no const handler.
  grpc::Status hold(grpc::ServerContext* call, const HoldRequest* held,
                    grpc::ServerWriter<HoldResponse>* client) {
    HoldResponse response;
    response.set_free_bytes(free_memory());
    response.mutable_kind()->Assign(kind_.begin(), kind_.end());
    client->Write(response);
    while (!call->IsCancelled()) std::this_thread::sleep_for(poll_interval);

    // Each of these fails where there is nothing to free, as when the client has done it already.
    const OwnServer server(port_);
    if (!held->session_handle().empty()) {
      CloseSessionRequest request;
      request.set_session_handle(held->session_handle());
      std::ignore = server.call(held->is_master() ? "/tensorflow.MasterService/CloseSession"
                                                  : "/tensorflow.WorkerService/DeleteWorkerSession",
                                request.SerializeAsString());
    }
    if (!held->container().empty()) {
      CleanupAllRequest request;
      request.add_container(held->container());
      for (const auto delay : {std::chrono::seconds(0), until_steps_have_ended}) {
        std::this_thread::sleep_for(delay);
        std::ignore =
            server.call("/tensorflow.WorkerService/CleanupAll", request.SerializeAsString());
      }
    }
    return grpc::Status::OK;
  }

  // This thread only reads, so that later requests arrive while a step runs.
  // NOLINTNEXTLINE(readability-make-member-function-const): gRPC takes no const handler.
  grpc::Status run(grpc::ServerContext* call, Steps* client) {
    Backlog backlog;
    const std::jthread runner([&](const std::stop_token& stop) {
      const OwnServer server(port_);
      while (const auto request = backlog.take(stop)) {
        if (!run_step(server, *request, *call, *client)) return;
      }
    });
    for (ByteBuffer request; client->Read(&request);) backlog.add(request);
    return grpc::Status::OK;
  }

  // Returns whether the step succeeded. If not, no later one may run, as each builds on the last.
  static bool run_step(const OwnServer& server, const ByteBuffer& request,
                       const grpc::ServerContext& call, Steps& client) {
    ByteBuffer response;
    const auto status = server.call("/tensorflow.MasterService/RunStep", request, response,
                                    *grpc::ClientContext::FromServerContext(call));
    if (!status.ok()) {
      RunStepResponse failure;
      failure.set_status_code(status.error_code());
      failure.set_status_error_message(status.error_message());
      const grpc::Slice bytes(failure.SerializeAsString());
      response = ByteBuffer(&bytes, 1);
    }
    return client.Write(response) && status.ok();
  }

  int port_;
  Kind kind_;
};

}  // namespace

grpc::Service& make_sessions_service(int port, const Kind& kind) {
  return *new SessionsService(port, kind);
}

}  // namespace tensor::worker
