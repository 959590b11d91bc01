#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "lib/kube/object.hpp"

namespace tensor::controllers {

// What a reconciler remembers of each object between turns. Losing it, as a restart does, is safe.
// A key has one turn at a time, so only the map needs a lock.
template <class Memory>
class Memories {
 public:
  // A new object under an old name starts afresh.
  Memory& of(const kube::Meta& meta) {
    const std::lock_guard lock(mutex_);
    auto& [uid, memory] = entries_[meta.key];
    if (!memory || uid != meta.uid) memory = std::make_unique<Memory>();
    uid = meta.uid;
    return *memory;
  }

  void forget(const kube::Key& key) {
    const std::lock_guard lock(mutex_);
    entries_.erase(key);
  }

 private:
  std::mutex mutex_;
  std::map<kube::Key, std::pair<std::string, std::unique_ptr<Memory>>> entries_;
};

}  // namespace tensor::controllers
