// Declares what the patches use of TensorFlow's kernels, whose headers libtensorflow leaves out.
#pragma once

#include <functional>
#include <string_view>
#include <typeinfo>

#include <absl/status/status.h>

namespace tensorflow {

struct OpKernel {
  virtual ~OpKernel();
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

namespace tensor::worker {

// Returns the mangled name of a kernel's class, which has that class's plain name in it.
inline std::string_view class_of(const tensorflow::OpKernel& kernel) {
  return typeid(kernel).name();
}

}  // namespace tensor::worker
