// WorkQueue says which key to reconcile next, like client-go's rate-limited queue: a key waits once
// however often it is added. It has no clock and no lock, which Controller supplies.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>

#include "lib/kube/object.hpp"

namespace tensor::kube {

class WorkQueue {
 public:
  using Instant = Monotonic::time_point;

  // Adds a key. If it is waiting already, the earlier of the two times holds.
  void add(const Key& key, Instant due);
  // Adds a key that is due now, and that is taken before all those that `add` was given.
  void add_first(const Key& key, Instant now);
  [[nodiscard]] std::optional<Key> take(Instant now);
  void succeeded(const Key& key);
  // Queues the key again, after a pause that doubles with each failure, from 50 ms to 30 s.
  void failed(const Key& key, Instant now);

  [[nodiscard]] std::optional<Instant> next_due() const;
  [[nodiscard]] std::size_t count_due(Instant now) const;

 private:
  struct Entry {
    std::optional<Instant> due;
    bool taken = false;
    bool is_first = false;
    int failures = 0;
  };

  void release(const Key& key);

  std::map<Key, Entry> entries_;
  std::set<std::pair<Instant, Key>> waiting_;
  std::deque<Key> first_;  // These are in `waiting_` too.
};

}  // namespace tensor::kube
