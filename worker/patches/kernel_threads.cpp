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
bool has_made_pool = false;
thread_local std::string_view running_kernel;

bool is_running(std::string_view name) { return running_kernel.find(name) != std::string::npos; }

// Returns whether the running kernel adds its parts up in whichever order they happen to finish.
// Such a kernel is run on one thread.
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
  patches.push_back({"kernel_threads", "round unrepeatably", {}, [] { return has_made_pool; }});
}

RunningKernel::RunningKernel(std::string_view name) : outer_(std::exchange(running_kernel, name)) {}
RunningKernel::~RunningKernel() { running_kernel = outer_; }

// Replaces a thread pool's constructor, to wrap the one pool that runs kernels, "numa_-1_Eigen".
void construct(ThreadPool* pool, void* system, const void* options, const std::string& name,
               int threads, bool spins, void* allocator) {
  static auto* const original = library_version(&construct);
  if (!name.starts_with("numa_") || !name.ends_with("_Eigen")) {
    return original(pool, system, options, name, threads, spins, allocator);
  }
  auto* const real = new ThreadPool;
  original(real, system, options, name, thread_count, spins, allocator);
  construct_on(pool, new PoolOfParts(*inner_of(real)));
  has_made_pool = true;
}

}  // namespace tensor::worker

// Replaces the C library's call, to tell XLA of one CPU for each part. XLA's compiler cuts loops by
// that number.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved names.
extern "C" int sched_getaffinity(pid_t process, std::size_t size, cpu_set_t* allowed) noexcept {
  namespace worker = tensor::worker;
  static auto* const original = worker::library_version(&sched_getaffinity);
  if (!worker::is_running("Xla")) return original(process, size, allowed);
  CPU_ZERO_S(size, allowed);
  for (int cpu = 0; cpu < worker::part_count; ++cpu) CPU_SET_S(cpu, size, allowed);
  return 0;
}
