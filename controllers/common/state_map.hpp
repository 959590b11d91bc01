#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "lib/kube/object.hpp"

namespace tensor::controllers {

// What a reconciler remembers of each object between reconciles. Losing it, as a restart does, is
// safe. A key has one reconcile at a time, so only the map needs a lock.
template <class State>
class StateMap {
 public:
  // A new object under an old name starts afresh.
  State& of(const kube::Meta& meta) {
    const std::lock_guard lock(mutex_);
    auto& [uid, state] = entries_[meta.key];
    if (!state || uid != meta.uid) state = std::make_unique<State>();
    uid = meta.uid;
    return *state;
  }

  void forget(const kube::Key& key) {
    const std::lock_guard lock(mutex_);
    entries_.erase(key);
  }

 private:
  std::mutex mutex_;
  std::map<kube::Key, std::pair<std::string, std::unique_ptr<State>>> entries_;
};

}  // namespace tensor::controllers
