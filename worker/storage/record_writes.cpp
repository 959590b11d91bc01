// The op runs on a thread of its own, which drops the file, reports any failure, and then calls
// back. The definitions at the end of this file answer in libtensorflow's place, to see the last
// two.

#include "worker/storage/record_writes.hpp"

#include <cstring>
#include <future>
#include <mutex>
#include <set>
#include <typeinfo>

#include <absl/status/status.h>
#include <tensorflow/c/tf_tensor.h>
#include <tensorflow/c/tf_tstring.h>

#include "worker/library_version.hpp"
#include "worker/storage/filesystem.hpp"

// libtensorflow ships without the headers of these, so only what is used of them is declared.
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

extern "C" {
void TF_GetInput(tensorflow::OpKernelContext* context, int i, TF_Tensor** tensor,
                 TF_Status* status);
void TF_OpKernelContext_Failure(tensorflow::OpKernelContext* context, TF_Status* status);
}

namespace tensor::worker {
namespace {

using tensorflow::OpKernelContext;
using Status = std::unique_ptr<TF_Status, decltype(&TF_DeleteStatus)>;

std::mutex mutex;
std::multiset<std::string> being_written;
thread_local std::unique_ptr<ObjectWriter> dropped;

bool writes_records(const tensorflow::OpKernel& kernel) {
  return std::string_view(typeid(kernel).name()).ends_with("12ToTFRecordOpE");
}

std::string filename_of(OpKernelContext* context) {
  const Status status(TF_NewStatus(), TF_DeleteStatus);
  TF_Tensor* input = nullptr;
  TF_GetInput(context, 1, &input, status.get());
  const std::unique_ptr<TF_Tensor, decltype(&TF_DeleteTensor)> owned(input, TF_DeleteTensor);
  if (input == nullptr || TF_TensorElementCount(input) != 1) return "";
  const auto* text = static_cast<const TF_TString*>(TF_TensorData(input));
  return {TF_StringGetDataPointer(text), TF_StringGetSize(text)};
}

void publish(const std::string& url, OpKernelContext* context) {
  const auto file = std::move(dropped);
  try {
    if (file) file->close();
  } catch (const std::exception& error) {
    const Status status(TF_NewStatus(), TF_DeleteStatus);
    set_failure(status.get(), url, error);
    TF_OpKernelContext_Failure(context, status.get());
  }
}

std::function<void()> publishing_first(OpKernelContext* context, std::function<void()> done) {
  auto url = filename_of(context);
  const std::lock_guard lock(mutex);
  return [entry = being_written.insert(std::move(url)), context, done = std::move(done)] {
    publish(*entry, context);
    {
      const std::lock_guard forgetting(mutex);
      being_written.erase(entry);
    }
    done();
  };
}

// A member function is called as a plain one whose first argument is the object.
template <class Class, class... Arguments>
auto* original(void (Class::*ours)(Arguments...)) {
  void (*address)(Class*, Arguments...) = nullptr;
  std::memcpy(static_cast<void*>(&address), static_cast<const void*>(&ours), sizeof address);
  return library_version(address);
}

}  // namespace

bool await_outcome(const std::string& url, std::unique_ptr<ObjectWriter>& file) {
  if (const std::lock_guard lock(mutex); file->is_closed() || !being_written.contains(url)) {
    return false;
  }
  dropped = std::move(file);
  return true;
}

}  // namespace tensor::worker

namespace tensorflow {

using tensor::worker::original;
using tensor::worker::writes_records;

void OpKernelContext::CtxFailureWithWarning(const char* file, int line,
                                            const absl::Status& status) {
  static auto* const report = original(&OpKernelContext::CtxFailureWithWarning);
  tensor::worker::dropped.reset();
  report(this, file, line, status);
}

void ThreadPoolDevice::ComputeAsync(AsyncOpKernel* kernel, OpKernelContext* context,
                                    std::function<void()> done) {
  static auto* const compute = original(&ThreadPoolDevice::ComputeAsync);
  if (writes_records(*reinterpret_cast<OpKernel*>(kernel)))
    done = tensor::worker::publishing_first(context, std::move(done));
  compute(this, kernel, context, std::move(done));
}

// An op that is run by itself comes this way, even one that is asynchronous.
void ThreadPoolDevice::Compute(OpKernel* kernel, OpKernelContext* context) {
  static auto* const compute = original(&ThreadPoolDevice::Compute);
  if (!writes_records(*kernel)) return compute(this, kernel, context);
  const auto finished = std::make_shared<std::promise<void>>();
  ComputeAsync(reinterpret_cast<AsyncOpKernel*>(kernel), context,
               [finished] { finished->set_value(); });
  finished->get_future().wait();
}

}  // namespace tensorflow
