// Makes the bits that CPU kernels compute independent of how many threads run them.
// Eigen, oneDNN and XLA cut a sum into as many parts as their pool says that it has threads, and
// each cut rounds differently. So the pool states a fixed number, and has as many as it may use.
#pragma once

#include <string_view>

namespace tensor::worker {

// Sets the pool's real and stated sizes. Call it before TensorFlow makes its first device.
void set_kernel_threads(int threads, int parts);

// While one of these lives, its thread is running a kernel of the class with this mangled name.
class RunningKernel {
 public:
  explicit RunningKernel(std::string_view name);
  ~RunningKernel();
  RunningKernel(const RunningKernel&) = delete;
  RunningKernel& operator=(const RunningKernel&) = delete;

 private:
  std::string_view outer_;
};

}  // namespace tensor::worker
