#include "worker/patches/abandoned_steps.hpp"

#include <map>
#include <mutex>
#include <set>
#include <string_view>

#include <grpcpp/grpcpp.h>

#include "lib/support/logging.hpp"
#include "worker/own_server.hpp"
#include "worker/patches/patch.hpp"
#include "worker/wire.pb.h"

namespace tensor::worker {
namespace {

namespace rpc = grpc::experimental;

const auto* step_id_field() {
  using google::protobuf::DescriptorPool;
  return DescriptorPool::generated_pool()->FindFieldByName("tensorflow.RunGraphRequest.step_id");
}

const auto& patch = patches.emplace_back(
    Patch{"abandoned_steps", "leak steps", {}, [] { return step_id_field() != nullptr; }});

std::mutex mutex;
// Maps each RunGraph call in progress to its step's id. The mutex guards it.
std::map<const grpc::ServerContextBase*, std::int64_t> unanswered;

class Watcher final : public rpc::Interceptor {
 public:
  explicit Watcher(const grpc::ServerContextBase* call) : call_(call) {}
  ~Watcher() override { forget(); }

  void Intercept(rpc::InterceptorBatchMethods* batch) override {
    using Hook = rpc::InterceptionHookPoints;
    if (batch->QueryInterceptionHookPoint(Hook::POST_RECV_MESSAGE)) {
      if (const auto* request = static_cast<google::protobuf::Message*>(batch->GetRecvMessage())) {
        const std::lock_guard lock(mutex);
        unanswered[call_] = request->GetReflection()->GetInt64(*request, step_id_field());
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

}  // namespace

rpc::Interceptor* watch_step(rpc::ServerRpcInfo* call) {
  const bool is_step = call->method() == std::string_view("/tensorflow.WorkerService/RunGraph");
  return is_step ? new Watcher(call->server_context()) : nullptr;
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
