// Store is the map behind an Informer. It keeps the newer of what the watch and the replies to our
// own writes say, so a lagging watch never hides a write. It is not thread-safe.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lib/kube/object.hpp"

namespace tensor::kube {

// T has a member `Meta meta`.
template <class T>
class Store {
 public:
  using Pointer = std::shared_ptr<const T>;
  // These list each object that changed, as it was and as it is.
  using Changes = std::vector<Pointer>;

  [[nodiscard]] Pointer get(const Key& key) const {
    const auto found = entries_.find(key);
    return found == entries_.end() || found->second.gone ? nullptr : found->second.object;
  }

  [[nodiscard]] std::vector<Pointer> owned_by(const std::string& uid) const {
    std::vector<Pointer> objects;
    if (const auto found = by_owner_.find(uid); found != by_owner_.end()) {
      objects.reserve(found->second.size());
      for (const auto& [name, object] : found->second) objects.push_back(object);
    }
    return objects;
  }

  [[nodiscard]] std::vector<Pointer> all() const {
    std::vector<Pointer> objects;
    for (const auto& [key, entry] : entries_) {
      if (!entry.gone) objects.push_back(entry.object);
    }
    return objects;
  }

  // Returns the objects of one namespace whose names start with `prefix.name`.
  [[nodiscard]] std::vector<Pointer> named(const Key& prefix) const {
    std::vector<Pointer> objects;
    for (auto it = entries_.lower_bound(prefix); it != entries_.end(); ++it) {
      if (it->first.ns != prefix.ns || !it->first.name.starts_with(prefix.name)) break;
      if (!it->second.gone) objects.push_back(it->second.object);
    }
    return objects;
  }

  Changes watched(Pointer object, bool deleted) {
    Changes changes;
    position_ = std::max(position_, object->meta.version);
    if (!deleted) {
      put(std::move(object), changes);
    } else if (const auto found = entries_.find(object->meta.key);
               found != entries_.end() && found->second.object->meta.version <= position_) {
      hide(found->second, changes);
      entries_.erase(found);
    }
    return changes;
  }

  // Returns whether a watch event only repeats the reply to our own write, and so needs no parsing.
  bool echoed(const Key& key, std::uint64_t version) {
    const auto found = entries_.find(key);
    if (found == entries_.end() || found->second.object->meta.version != version) return false;
    position_ = std::max(position_, version);
    return true;
  }

  // Takes the reply to a write or a direct read.
  Changes written(Pointer object) {
    Changes changes;
    if (object->meta.version <= position_) return changes;  // The watch has already gone past it.
    const auto key = object->meta.key;
    put(std::move(object), changes);
    entries_.at(key).written_during_list = true;
    return changes;
  }

  // Hides an object that we know is gone, until the watch says so too.
  Changes removed(const Key& key, const std::string& uid) {
    Changes changes;
    const auto found = entries_.find(key);
    if (found != entries_.end() && found->second.object->meta.uid == uid) {
      hide(found->second, changes);
    }
    return changes;
  }

  void begin_list() {
    for (auto& [key, entry] : entries_) entry.written_during_list = false;
  }

  // Replaces everything at once, but for writes that the list came too early to see.
  Changes listed(const std::vector<Pointer>& objects, std::uint64_t version) {
    Changes changes;
    position_ = version;
    std::map<Key, const T*> by_key;
    for (const auto& object : objects) by_key[object->meta.key] = object.get();
    for (auto it = entries_.begin(); it != entries_.end();) {
      const auto& meta = it->second.object->meta;
      const auto found = by_key.find(it->first);
      const bool still_there = found != by_key.end() && found->second->meta.uid == meta.uid &&
                               found->second->meta.version >= meta.version;
      if (still_there || (it->second.written_during_list && meta.version > version)) {
        ++it;
      } else {
        hide(it->second, changes);
        it = entries_.erase(it);
      }
    }
    for (const auto& object : objects) put(object, changes);
    return changes;
  }

 private:
  struct Entry {
    Pointer object;
    bool gone = false;
    bool written_during_list = false;
  };

  void hide(Entry& entry, Changes& changes) {
    if (std::exchange(entry.gone, true)) return;
    const auto& meta = entry.object->meta;
    const auto siblings = by_owner_.find(meta.owner_uid);
    siblings->second.erase(meta.key);
    if (siblings->second.empty()) by_owner_.erase(siblings);
    changes.push_back(entry.object);
  }

  void put(Pointer object, Changes& changes) {
    auto& entry = entries_[object->meta.key];
    if (entry.object) {
      const auto& known = entry.object->meta;
      if (object->meta.version <= known.version) return;
      if (entry.gone && object->meta.uid == known.uid) return;
      hide(entry, changes);
    }
    by_owner_[object->meta.owner_uid][object->meta.key] = object;
    changes.push_back(object);
    entry.object = std::move(object);
    entry.gone = false;
  }

  std::map<Key, Entry> entries_;
  std::unordered_map<std::string, std::map<Key, Pointer>> by_owner_;
  std::uint64_t position_ = 0;
};

}  // namespace tensor::kube
