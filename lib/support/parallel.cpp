#include "lib/support/parallel.hpp"

#include <algorithm>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "lib/support/clock.hpp"

namespace tensor {
namespace {

// A thread pool that grows on demand, and whose threads end after a few idle seconds.
class SpareThreads {
 public:
  void run(std::function<void()> work) {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) return std::thread(&SpareThreads::serve, this, std::move(work)).detach();
    // The thread that finished last is reused first, so that the extra ones of a burst time out.
    idle_.back()->work = std::move(work);
    idle_.back()->given.notify_one();
    idle_.pop_back();
  }

 private:
  static constexpr Seconds idle_timeout{5};
  struct Idle {
    std::function<void()> work;
    std::condition_variable given;
  };

  void serve(std::function<void()> first) {
    Idle self{.work = std::move(first)};
    while (self.work) {
      std::exchange(self.work, nullptr)();
      std::unique_lock lock(mutex_);
      idle_.push_back(&self);
      if (!self.given.wait_for(lock, idle_timeout, [&] { return self.work != nullptr; })) {
        std::erase(idle_, &self);
      }
    }
  }

  std::mutex mutex_;
  std::vector<Idle*> idle_;
};

// The state of one parallel_for. Its threads share it, as one may start after the loop is over.
struct Loop {
  std::size_t count;
  const std::function<void(std::size_t)>& work;
  std::size_t next = 0;
  std::size_t running = 0;
  std::exception_ptr failure;
  std::mutex mutex;
  std::condition_variable finished;

  void take_part() {
    std::unique_lock lock(mutex);
    ++running;
    while (next < count) {
      const auto index = next++;
      lock.unlock();
      try {
        work(index);
        lock.lock();
      } catch (...) {
        lock.lock();
        next = count;
        if (!failure) failure = std::current_exception();
      }
    }
    if (--running == 0) finished.notify_one();
  }
};

}  // namespace

void in_spare_thread(std::function<void()> work) {
  static auto* const threads = new SpareThreads;  // It is leaked, as idle threads outlive main().
  threads->run(std::move(work));
}

void parallel_for(std::size_t count, std::size_t threads,
                  const std::function<void(std::size_t)>& work) {
  const auto loop = std::make_shared<Loop>(count, work);
  try {
    for (std::size_t i = 1; i < std::min(threads, count); ++i) {
      in_spare_thread([loop] { loop->take_part(); });
    }
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads will do.
  }
  loop->take_part();
  std::unique_lock lock(loop->mutex);
  loop->finished.wait(lock, [&] { return loop->running == 0; });
  if (loop->failure) std::rethrow_exception(std::exchange(loop->failure, nullptr));
}

}  // namespace tensor
