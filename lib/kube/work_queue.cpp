#include "lib/kube/work_queue.hpp"

#include <algorithm>
#include <utility>

namespace tensor::kube {

void WorkQueue::add(const Key& key, Instant due) {
  auto& entry = entries_[key];
  if (entry.due && *entry.due <= due) return;
  if (entry.due) waiting_.erase({*entry.due, key});
  entry.due = due;
  if (!entry.taken) waiting_.emplace(due, key);
}

void WorkQueue::add_first(const Key& key, Instant now) {
  add(key, now);
  auto& entry = entries_.at(key);
  if (!std::exchange(entry.is_first, true) && !entry.taken) first_.push_back(key);
}

std::optional<Key> WorkQueue::take(Instant now) {
  if (waiting_.empty() || waiting_.begin()->first > now) return std::nullopt;
  auto key = first_.empty() ? waiting_.begin()->second : first_.front();
  auto& entry = entries_.at(key);
  if (std::exchange(entry.is_first, false)) first_.pop_front();
  waiting_.erase({*entry.due, key});
  entry.due.reset();
  entry.taken = true;
  return key;
}

void WorkQueue::succeeded(const Key& key) {
  entries_.at(key).failures = 0;
  release(key);
}

void WorkQueue::failed(const Key& key, Instant now) {
  const int doublings = std::min(entries_.at(key).failures++, 10);
  add(key, now + std::min<Duration>(Duration(50) * (1 << doublings), Seconds(30)));
  release(key);
}

void WorkQueue::release(const Key& key) {
  auto& entry = entries_.at(key);
  entry.taken = false;
  if (entry.due) {
    waiting_.emplace(*entry.due, key);
    if (entry.is_first) first_.push_back(key);
  } else {
    entries_.erase(key);
  }
}

std::optional<WorkQueue::Instant> WorkQueue::next_due() const {
  if (waiting_.empty()) return std::nullopt;
  return waiting_.begin()->first;
}

std::size_t WorkQueue::count_due(Instant now) const {
  return std::ranges::count_if(waiting_, [&](const auto& entry) { return entry.first <= now; });
}

}  // namespace tensor::kube
