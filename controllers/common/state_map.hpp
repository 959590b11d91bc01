// StateMap holds what a controller remembers about each object between reconciles, which a restart
// may safely lose. The map is locked; an entry is not, as a key is reconciled once at a time.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "lib/kube/object.hpp"

namespace tensor::controllers {

template <class State>
class StateMap {
 public:
  // Returns an object's state, which starts empty for a new object under an old name.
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
