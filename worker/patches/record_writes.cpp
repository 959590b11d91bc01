#include "worker/patches/record_writes.hpp"

#include <mutex>
#include <set>

#include <tensorflow/c/tf_tensor.h>
#include <tensorflow/c/tf_tstring.h>

#include "worker/patches/patch.hpp"
#include "worker/status.hpp"
#include "worker/storage/filesystem.hpp"

namespace tensor::worker {
namespace {

using tensorflow::OpKernelContext;

const auto& patch =
    patches.emplace_back("record_writes", "publish unfinished files",
                         std::vector{symbol_of(&OpKernelContext::CtxFailureWithWarning)});

std::mutex mutex;
std::multiset<std::string> being_written;
thread_local std::unique_ptr<ObjectWriter> dropped;

std::string filename_of(OpKernelContext* context) {
  const CTensor input = view_of_input(context, 1);
  if (input == nullptr || TF_TensorElementCount(input.get()) != 1) return "";
  const auto* text = static_cast<const TF_TString*>(TF_TensorData(input.get()));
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

}  // namespace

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

bool await_outcome(const std::string& url, std::unique_ptr<ObjectWriter>& file) {
  if (const std::lock_guard lock(mutex); file->is_closed() || !being_written.contains(url)) {
    return false;
  }
  dropped = std::move(file);
  return true;
}

}  // namespace tensor::worker

// Replaces a kernel's report of failure, to discard its file. The op drops that on the same thread.
void tensorflow::OpKernelContext::CtxFailureWithWarning(const char* file, int line,
                                                        const absl::Status& status) {
  static auto* const report =
      tensor::worker::library_version(&OpKernelContext::CtxFailureWithWarning);
  tensor::worker::dropped.reset();
  report(this, file, line, status);
}
