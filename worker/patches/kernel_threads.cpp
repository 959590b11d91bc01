#include "worker/patches/kernel_threads.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <functional>
#include <string>
#include <utility>

#include <sched.h>

#include "worker/patches/patch.hpp"

namespace tensor::worker {

// This has the layout of Eigen::ThreadPoolInterface.
struct Pool {
  virtual void schedule(std::function<void()> work) = 0;
  virtual void schedule_near(std::function<void()> work, int first_thread, int end_thread) = 0;
  virtual void cancel() = 0;
  [[nodiscard]] virtual int size() const = 0;
  [[nodiscard]] virtual int current_thread() const = 0;
  virtual ~Pool() = default;
};

// This is room for a tsl::thread::ThreadPool, which has a few pointers. The functions below are two
// of its constructors and a method, and the first is defined at the end of this file.
using ThreadPool = std::array<void*, 32>;
void construct(ThreadPool* pool, void* system, const void* options, const std::string& name, int threads, bool spins, void* allocator) __asm__(
    "_ZN3tsl6thread10ThreadPoolC1EPNS_3EnvERKNS_13ThreadOptionsERKNSt7__cxx1112basic_stringIcSt11"
    "char_traitsIcESaIcEEEibPN5Eigen9AllocatorE");
void construct_on(ThreadPool* pool,
                  Pool* inner) __asm__("_ZN3tsl6thread10ThreadPoolC1EPNS0_19ThreadPoolInterfaceE");
Pool* inner_of(const ThreadPool* pool) __asm__("_ZNK3tsl6thread10ThreadPool17AsEigenThreadPoolEv");

namespace {

int thread_count = 0;
int part_count = 0;
thread_local std::string_view running_kernel;

bool is_running(std::string_view name) { return running_kernel.find(name) != std::string::npos; }

// These kernels' parts add into shared sums, or into a sum for each thread, in whichever order they
// happen to run.
bool is_running_a_race() {
  constexpr std::array racing{"ScatterUpdateOp", "BincountOp", "CropAndResizeGradImageOp"};
  return std::ranges::any_of(racing, is_running);
}

class PoolOfParts final : public Pool {
 public:
  explicit PoolOfParts(Pool& threads) : threads_(threads) {}

  void schedule(std::function<void()> work) override {
    if (is_running_a_race()) return work();
    threads_.schedule(std::move(work));
  }
  void schedule_near(std::function<void()> work, int first_thread, int end_thread) override {
    if (end_thread > thread_count || is_running_a_race()) return schedule(std::move(work));
    threads_.schedule_near(std::move(work), first_thread, end_thread);
  }
  void cancel() override { threads_.cancel(); }
  [[nodiscard]] int size() const override { return part_count; }
  [[nodiscard]] int current_thread() const override { return threads_.current_thread(); }

 private:
  Pool& threads_;
};

}  // namespace

void set_kernel_threads(int threads, int parts) {
  thread_count = threads;
  part_count = parts;
  setenv("TF_NUM_INTRAOP_THREADS", std::to_string(parts).c_str(), 1);
}

RunningKernel::RunningKernel(std::string_view name) : outer_(std::exchange(running_kernel, name)) {}
RunningKernel::~RunningKernel() { running_kernel = outer_; }

// TensorFlow makes one pool for all kernels, such as "numa_-1_Eigen", and never frees it.
void construct(ThreadPool* pool, void* system, const void* options, const std::string& name,
               int threads, bool spins, void* allocator) {
  static auto* const original = library_version(&construct);
  if (!name.starts_with("numa_") || !name.ends_with("_Eigen")) {
    return original(pool, system, options, name, threads, spins, allocator);
  }
  auto* const real = new ThreadPool;
  original(real, system, options, name, thread_count, spins, allocator);
  construct_on(pool, new PoolOfParts(*inner_of(real)));
}

}  // namespace tensor::worker

// XLA's compiler also cuts loops by the number of CPUs that the process may use, which it asks the
// C library for.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved names.
extern "C" int sched_getaffinity(pid_t process, std::size_t size, cpu_set_t* allowed) noexcept {
  namespace worker = tensor::worker;
  static auto* const original = worker::library_version(&sched_getaffinity);
  if (!worker::is_running("Xla")) return original(process, size, allowed);
  CPU_ZERO_S(size, allowed);
  for (int cpu = 0; cpu < worker::part_count; ++cpu) CPU_SET_S(cpu, size, allowed);
  return 0;
}
