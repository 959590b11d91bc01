#include "worker/patches/grpc_hooks.hpp"

#include <atomic>

#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/server_builder_plugin.h>
#include <grpcpp/support/server_interceptor.h>

#include "worker/patches/abandoned_steps.hpp"
#include "worker/patches/patch.hpp"

namespace tensor::worker {
namespace {

namespace rpc = grpc::experimental;

// These are the plugin's state. It is global, as a plugin's factory is a plain function.
Activity* counted_activity = nullptr;
std::vector<grpc::Service*> added_services;
bool is_hooked = false;

// Counts a call's requests in flight, message by message, so that a quiet stream is not work.
class Counter final : public rpc::Interceptor {
 public:
  ~Counter() override { end_all(); }

  void Intercept(rpc::InterceptorBatchMethods* batch) override {
    using Hook = rpc::InterceptionHookPoints;
    if (batch->QueryInterceptionHookPoint(Hook::POST_RECV_MESSAGE) &&
        batch->GetRecvMessage() != nullptr) {
      counted_activity->begin();
      ++unanswered_;
    }
    // TensorFlow answers a stream's messages one at a time.
    if (batch->QueryInterceptionHookPoint(Hook::PRE_SEND_MESSAGE) ||
        batch->QueryInterceptionHookPoint(Hook::PRE_SEND_STATUS)) {
      end_all();
    }
    // A cancelled call ends its requests. TensorFlow never answers one for a tensor of a step that
    // has not started here.
    if (batch->QueryInterceptionHookPoint(Hook::POST_RECV_CLOSE)) is_closed_ = true;
    if (is_closed_) end_all();
    batch->Proceed();
  }

 private:
  void end_all() {
    if (const int count = unanswered_.exchange(0); count > 0) {
      counted_activity->end(count, Activity::Clock::now());
    }
  }

  std::atomic<int> unanswered_ = 0;
  std::atomic<bool> is_closed_ = false;
};

rpc::Interceptor* count_work(rpc::ServerRpcInfo* call) {
  return is_work(call->method()) ? new Counter : nullptr;
}

template <auto make>
struct Factory final : rpc::ServerInterceptorFactoryInterface {
  rpc::Interceptor* CreateServerInterceptor(rpc::ServerRpcInfo* call) override {
    return call->method() != nullptr ? make(call) : nullptr;
  }
};

class Plugin final : public grpc::ServerBuilderPlugin {
 public:
  std::string name() override { return "tensor-worker"; }

  void UpdateServerBuilder(grpc::ServerBuilder* builder) override {
    std::vector<std::unique_ptr<rpc::ServerInterceptorFactoryInterface>> factories;
    factories.push_back(std::make_unique<Factory<count_work>>());
    factories.push_back(std::make_unique<Factory<watch_step>>());
    builder->experimental().SetInterceptorCreators(std::move(factories));
    for (auto* service : added_services) builder->RegisterService(service);
    is_hooked = true;
  }

  // By default the server hangs up on a client that pings during a long op.
  void UpdateChannelArguments(grpc::ChannelArguments* arguments) override {
    arguments->SetInt(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    arguments->SetInt(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  }

  void InitServer(grpc::ServerInitializer*) override {}
  void Finish(grpc::ServerInitializer*) override {}
  void ChangeArguments(const std::string&, void*) override {}
};

}  // namespace

void install_grpc_hooks(Activity& activity, std::vector<grpc::Service*> services) {
  added_services = std::move(services);
  counted_activity = &activity;
  patches.push_back({"grpc_hooks", "miscount requests", {}, [] { return is_hooked; }});
  grpc::EnableDefaultHealthCheckService(true);
  grpc::ServerBuilder::InternalAddPluginFactory(
      []() -> std::unique_ptr<grpc::ServerBuilderPlugin> { return std::make_unique<Plugin>(); });
}

}  // namespace tensor::worker
