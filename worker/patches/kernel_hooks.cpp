// Every kernel that runs on the CPU passes through these two functions, which answer in
// libtensorflow's place.

#include <future>

#include "worker/patches/kernel_threads.hpp"
#include "worker/patches/kernels.hpp"
#include "worker/patches/patch.hpp"
#include "worker/patches/record_writes.hpp"

namespace tensorflow {

namespace worker = tensor::worker;

void ThreadPoolDevice::ComputeAsync(AsyncOpKernel* kernel, OpKernelContext* context,
                                    std::function<void()> done) {
  static auto* const compute = worker::library_version(&ThreadPoolDevice::ComputeAsync);
  const auto name = worker::class_of(*reinterpret_cast<OpKernel*>(kernel));
  if (worker::writes_records(name)) done = worker::publishing_first(context, std::move(done));
  const worker::RunningKernel running(name);
  compute(this, kernel, context, std::move(done));
}

// An op that is run by itself comes this way, even one that is asynchronous.
void ThreadPoolDevice::Compute(OpKernel* kernel, OpKernelContext* context) {
  static auto* const compute = worker::library_version(&ThreadPoolDevice::Compute);
  if (const auto name = worker::class_of(*kernel); !worker::writes_records(name)) {
    const worker::RunningKernel running(name);
    return compute(this, kernel, context);
  }
  const auto finished = std::make_shared<std::promise<void>>();
  ComputeAsync(reinterpret_cast<AsyncOpKernel*>(kernel), context,
               [finished] { finished->set_value(); });
  finished->get_future().wait();
}

}  // namespace tensorflow
