// Declares what the patches use of TensorFlow's kernels, whose headers libtensorflow leaves out.
#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <typeinfo>

#include <absl/status/status.h>

#include "worker/status.hpp"

namespace tensorflow {

class NodeDef;

// These two declare only their first members. A NodeDef starts where `node` is.
struct NodeProperties {
  const void* op;
  void* node;
};
struct OpKernel {
  virtual ~OpKernel();
  std::shared_ptr<const NodeProperties> properties;
};
struct AsyncOpKernel;

struct OpKernelContext {
  void CtxFailureWithWarning(const char* file, int line, const absl::Status& status);
};

struct ThreadPoolDevice {
  void Compute(OpKernel* kernel, OpKernelContext* context);
  void ComputeAsync(AsyncOpKernel* kernel, OpKernelContext* context, std::function<void()> done);
};

}  // namespace tensorflow

// libtensorflow exports these, but ships without their header.
extern "C" {
void TF_GetInput(tensorflow::OpKernelContext* context, int i, TF_Tensor** tensor,
                 TF_Status* status);
void TF_OpKernelContext_Failure(tensorflow::OpKernelContext* context, TF_Status* status);
}

namespace tensor::worker {

using CTensor = std::unique_ptr<TF_Tensor, decltype(&TF_DeleteTensor)>;

// Returns an input of a running kernel, without copying its data, or null if it has no such input.
inline CTensor view_of_input(tensorflow::OpKernelContext* context, int index) {
  const Status status(TF_NewStatus(), TF_DeleteStatus);
  TF_Tensor* input = nullptr;
  TF_GetInput(context, index, &input, status.get());
  return {input, TF_DeleteTensor};
}

// Returns the mangled name of a kernel's class, which has that class's plain name in it.
inline std::string_view class_of(const tensorflow::OpKernel& kernel) {
  return typeid(kernel).name();
}

inline const tensorflow::NodeDef& node_of(const tensorflow::OpKernel& kernel) {
  return *reinterpret_cast<const tensorflow::NodeDef*>(&kernel.properties->node);
}

}  // namespace tensor::worker
