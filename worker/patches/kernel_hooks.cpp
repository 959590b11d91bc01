// Replaces the two functions through which TensorFlow runs every CPU kernel, so that the patches
// kernel_threads, record_writes and strided_filters can tell which kernel is running.

#include <future>

#include "worker/patches/kernel_threads.hpp"
#include "worker/patches/kernels.hpp"
#include "worker/patches/patch.hpp"
#include "worker/patches/record_writes.hpp"
#include "worker/patches/strided_filters.hpp"

namespace tensorflow {

namespace worker = tensor::worker;

static const auto& patch =
    worker::patches.emplace_back("kernel_hooks", "run kernels without their patches",
                                 std::vector{worker::symbol_of(&ThreadPoolDevice::Compute),
                                             worker::symbol_of(&ThreadPoolDevice::ComputeAsync)});

void ThreadPoolDevice::ComputeAsync(AsyncOpKernel* kernel, OpKernelContext* context,
                                    std::function<void()> done) {
  static auto* const compute = worker::library_version(&ThreadPoolDevice::ComputeAsync);
  const auto name = worker::class_of(*reinterpret_cast<OpKernel*>(kernel));
  if (worker::writes_records(name)) done = worker::publishing_first(context, std::move(done));
  const worker::RunningKernel running(name);
  compute(this, kernel, context, std::move(done));
}

// Runs a kernel to its end. An op that is run by itself comes this way, even if asynchronous.
void ThreadPoolDevice::Compute(OpKernel* kernel, OpKernelContext* context) {
  static auto* const compute = worker::library_version(&ThreadPoolDevice::Compute);
  if (const auto name = worker::class_of(*kernel); !worker::writes_records(name)) {
    const worker::RunningKernel running(name);
    if (!worker::is_onednn_filter_gradient(name)) return compute(this, kernel, context);
    return worker::with_safe_image(*kernel, context, [&] { compute(this, kernel, context); });
  }
  const auto finished = std::make_shared<std::promise<void>>();
  ComputeAsync(reinterpret_cast<AsyncOpKernel*>(kernel), context,
               [finished] { finished->set_value(); });
  finished->get_future().wait();
}

}  // namespace tensorflow
