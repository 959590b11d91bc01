#include "worker/patches/abandoned_steps.hpp"

#include <map>
#include <mutex>
#include <set>
#include <string_view>

#include <grpcpp/grpcpp.h>

#include "lib/support/logging.hpp"
#include "worker/own_server.hpp"
#include "worker/wire.pb.h"

namespace tensor::worker {
namespace {

namespace rpc = grpc::experimental;

std::mutex mutex;
// Each call that is yet to be answered, with its step's id. The mutex guards it.
std::map<const grpc::ServerContextBase*, std::int64_t> unanswered;

class Watcher final : public rpc::Interceptor {
 public:
  explicit Watcher(const grpc::ServerContextBase* call) : call_(call) {}
  ~Watcher() override { forget(); }

  void Intercept(rpc::InterceptorBatchMethods* batch) override {
    using Hook = rpc::InterceptionHookPoints;
    if (batch->QueryInterceptionHookPoint(Hook::POST_RECV_MESSAGE)) {
      if (const auto* request = static_cast<google::protobuf::Message*>(batch->GetRecvMessage())) {
        const auto* field = request->GetDescriptor()->FindFieldByName("step_id");
        const std::lock_guard lock(mutex);
        unanswered[call_] = request->GetReflection()->GetInt64(*request, field);
      }
    }
    if (batch->QueryInterceptionHookPoint(Hook::PRE_SEND_STATUS)) forget();
    batch->Proceed();
  }

 private:
  void forget() {
    const std::lock_guard lock(mutex);
    unanswered.erase(call_);
  }

  const grpc::ServerContextBase* call_;
};

class WatcherFactory final : public rpc::ServerInterceptorFactoryInterface {
 public:
  rpc::Interceptor* CreateServerInterceptor(rpc::ServerRpcInfo* call) override {
    const std::string_view method = call->method() != nullptr ? call->method() : "";
    const bool is_step = method == "/tensorflow.WorkerService/RunGraph";
    return is_step ? new Watcher(call->server_context()) : nullptr;
  }
};

}  // namespace

std::unique_ptr<rpc::ServerInterceptorFactoryInterface> watch_steps() {
  return std::make_unique<WatcherFactory>();
}

void abort_abandoned_steps(int port) {
  std::set<std::int64_t> steps;
  {
    const std::lock_guard lock(mutex);
    for (const auto& [call, step] : unanswered) {
      if (call->IsCancelled()) steps.insert(step);
    }
  }
  for (const auto step : steps) {
    CleanupGraphRequest request;
    request.set_step_id(step);
    try {
      call_self(port, "/tensorflow.WorkerService/CleanupGraph", request.SerializeAsString());
    } catch (const std::runtime_error& error) {
      log::warning("could not abort an abandoned step", {{"error", error.what()}});
    }
  }
}

}  // namespace tensor::worker
