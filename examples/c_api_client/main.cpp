// A C++ client on TensorFlow's C API. It reads one cluster.json after another from its standard
// input, follows each with TFE_ContextUpdateServerDef, and has every worker add 1 to a total that
// stays on `ps` throughout.
//
//   kubectl tensor forward demo &
//   kubectl get configmap demo-membership --watch -o 'jsonpath={.data.cluster\.json}' |
//     grpc_proxy=http://127.0.0.1:8080 build/bin/c-api-client

#include <cstdlib>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>

#include <nlohmann/json.hpp>
#include <tensorflow/c/c_api_experimental.h>
#include <tensorflow/c/eager/c_api.h>
#include <tensorflow/c/eager/c_api_experimental.h>

#include "domain/topology/server_def.pb.h"

namespace {

using Handle = std::shared_ptr<TFE_TensorHandle>;
constexpr int keep_alive_seconds = 600;

// Stands for a TF_Status* in one call, and throws at the end of that statement if it failed.
class OrThrow {
 public:
  operator TF_Status*() const { return status_.get(); }
  ~OrThrow() noexcept(false) {
    if (TF_GetCode(*this) != TF_OK) throw std::runtime_error(TF_Message(*this));
  }

 private:
  std::unique_ptr<TF_Status, decltype(&TF_DeleteStatus)> status_{TF_NewStatus(), TF_DeleteStatus};
};

std::string server_def(const nlohmann::json& cluster_spec, int own_port) {
  tensor::proto::ServerDef server;
  server.set_job_name("localhost");
  server.set_protocol("grpc");
  auto jobs = cluster_spec;
  jobs["localhost"]["0"] = "localhost:" + std::to_string(own_port);
  for (const auto& [name, tasks] : jobs.items()) {
    auto& job = *server.mutable_cluster()->add_job();
    job.set_name(name);
    for (const auto& [index, address] : tasks.items()) {
      (*job.mutable_tasks())[std::stoi(index)] = address.get<std::string>();
    }
  }
  return server.SerializeAsString();
}

std::string device(const std::string& job, const std::string& index) {
  return "/job:" + job + "/replica:0/task:" + index + "/device:CPU:0";
}

Handle scalar(std::int64_t value) {
  const std::shared_ptr<TF_Tensor> tensor(TF_AllocateTensor(TF_INT64, nullptr, 0, sizeof value),
                                          TF_DeleteTensor);
  *static_cast<std::int64_t*>(TF_TensorData(tensor.get())) = value;
  return {TFE_NewTensorHandle(tensor.get(), OrThrow()), TFE_DeleteTensorHandle};
}

std::int64_t fetch(const Handle& handle) {
  const std::shared_ptr<TF_Tensor> tensor(TFE_TensorHandleResolve(handle.get(), OrThrow()),
                                          TF_DeleteTensor);
  return *static_cast<std::int64_t*>(TF_TensorData(tensor.get()));
}

Handle add(TFE_Context* context, const std::string& on, const Handle& a, const Handle& b) {
  const std::shared_ptr<TFE_Op> op(TFE_NewOp(context, "AddV2", OrThrow()), TFE_DeleteOp);
  TFE_OpSetDevice(op.get(), on.c_str(), OrThrow());
  TFE_OpAddInput(op.get(), a.get(), OrThrow());
  TFE_OpAddInput(op.get(), b.get(), OrThrow());
  TFE_TensorHandle* sum = nullptr;
  int outputs = 1;
  TFE_Execute(op.get(), &sum, &outputs, OrThrow());
  return {sum, TFE_DeleteTensorHandle};
}

void follow_cluster() {
  // With streaming, the second op on a lost worker hangs.
  setenv("TF_ENABLE_EAGER_CLIENT_STREAMING_ENQUEUE", "false", 1);
  const std::shared_ptr<TFE_ContextOptions> options(TFE_NewContextOptions(),
                                                    TFE_DeleteContextOptions);
  TFE_Context* context = TFE_NewContext(options.get(), OrThrow());
  const int own_port = TF_PickUnusedPortOrDie();
  const auto alone = server_def(nlohmann::json::object(), own_port);
  TFE_ContextSetServerDef(context, keep_alive_seconds, alone.data(), alone.size(), OrThrow());

  Handle total = scalar(0);
  for (nlohmann::json spec; (std::cin >> std::ws).peek() != EOF && std::cin >> spec;) {
    const auto next = server_def(spec, own_port);
    TFE_ContextUpdateServerDef(context, keep_alive_seconds, next.data(), next.size(), OrThrow());
    if (!spec.contains("ps") || !spec.contains("worker")) continue;
    for (const auto& [index, address] : spec["worker"].items()) {
      const auto one = add(context, device("worker", index), scalar(0), scalar(1));
      total = add(context, device("ps", "0"), total, one);
    }
    std::cout << spec["worker"].size() << " workers, total " << fetch(total) << '\n' << std::flush;
  }
}

}  // namespace

int main() {
  try {
    follow_cluster();
  } catch (const std::exception& error) {
    std::cerr << "c-api-client: " << error.what() << '\n';
    std::_Exit(1);
  }
  std::_Exit(0);  // TensorFlow's server cannot be stopped.
}
