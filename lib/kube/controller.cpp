#include "lib/kube/controller.hpp"

#include "lib/kube/error.hpp"
#include "lib/support/logging.hpp"

namespace tensor::kube {

void Controller::enqueue(const Key& key, Duration delay) {
  const std::lock_guard lock(mutex_);
  const auto due = queue_.next_due();
  queue_.add(key, Monotonic::now() + delay);
  if (queue_.next_due() != due) changed_.notify_one();
}

void Controller::enqueue_first(const Key& key) {
  const std::lock_guard lock(mutex_);
  queue_.add_first(key, Monotonic::now());
  changed_.notify_one();
}

void Controller::start(int threads, Observer observer) {
  observer_ = std::move(observer);
  for (int i = 0; i < threads; ++i) {
    threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  }
}

std::size_t Controller::backlog() {
  const std::lock_guard lock(mutex_);
  return queue_.count_due(Monotonic::now());
}

bool Controller::behind() {
  const std::lock_guard lock(mutex_);
  const auto due = queue_.next_due();
  return due && *due < Monotonic::now() - Duration(100);
}

void Controller::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    if (const auto key = queue_.take(Monotonic::now())) {
      if (queue_.next_due()) changed_.notify_one();  // Another thread must mind the next key.
      lock.unlock();
      process(*key);
      lock.lock();
    } else {
      const auto due = queue_.next_due();
      changed_.wait_until(lock, stop, due.value_or(Monotonic::now() + std::chrono::hours(1)),
                          [&] { return queue_.next_due() != due; });
    }
  }
}

void Controller::process(const Key& key) {
  const auto started = Monotonic::now();
  Requeue requeue;
  bool retry = false;
  bool failed = false;
  try {
    requeue = reconcile_(key);
  } catch (const std::exception& error) {
    // Losing a race with another writer is routine.
    const auto* api_error = dynamic_cast<const ApiError*>(&error);
    retry = true;
    failed = api_error == nullptr || !api_error->conflict();
    (failed ? log::error : log::debug)(
        "reconciling failed, and will be tried again",
        {{"controller", name_}, {"object", key.text()}, {"error", error.what()}});
  }
  const auto now = Monotonic::now();
  observer_(now - started, failed);
  const std::lock_guard lock(mutex_);
  if (retry) {
    queue_.failed(key, now);
  } else {
    if (requeue) queue_.add(key, now + *requeue);
    queue_.succeeded(key);
  }
}

}  // namespace tensor::kube
