// Informer is a thread-safe cache of one kind of object, kept by list and watch. Unlike client-
// go's, it also takes the replies to our own writes, so no reconcile misses them.
#pragma once

#include <algorithm>
#include <list>
#include <mutex>
#include <set>

#include "lib/kube/store.hpp"
#include "lib/kube/watcher.hpp"
#include "lib/support/json.hpp"

namespace tensor::kube {

// This is what the operator needs of any informer, whatever it holds.
class AnyInformer {
 public:
  virtual ~AnyInformer() = default;
  virtual void start() = 0;
  virtual void stop() = 0;
  [[nodiscard]] virtual bool synced() const = 0;
  [[nodiscard]] virtual bool stalled() const = 0;
  // Reads back the objects in `ns` whose last write had an unknown outcome. Throws if it cannot.
  virtual void refresh_stale(const std::string& ns) = 0;
};

// Objects are cached as compact values of T, which has a member `Meta meta`.
template <class T>
class Informer final : public AnyInformer {
 public:
  using Pointer = std::shared_ptr<const T>;
  using Parse = std::function<T(const Json&)>;
  // A listener is given each changed object twice: as it was, and as it is.
  using Listener = std::function<void(const T&)>;

  // No namespaces means all of them.
  Informer(Client& client, Resource resource, std::vector<std::string> namespaces,
           const WatchOptions& options, Parse parse)
      : client_(client), resource_(resource), label_(options.label), parse_(std::move(parse)) {
    if (namespaces.empty()) namespaces.emplace_back();
    for (const auto& ns : std::set(namespaces.begin(), namespaces.end())) {
      watchers_.emplace_back(client, resource, ns, options, handler_for(stores_[ns]));
    }
  }

  // Call before start().
  void on_change(Listener listener) { listeners_.push_back(std::move(listener)); }

  void start() override { std::ranges::for_each(watchers_, &Watcher::start); }
  void stop() override { std::ranges::for_each(watchers_, &Watcher::stop); }
  [[nodiscard]] bool synced() const override {
    return std::ranges::all_of(watchers_, &Watcher::synced);
  }
  [[nodiscard]] bool stalled() const override {
    return std::ranges::any_of(watchers_, &Watcher::stalled);
  }
  [[nodiscard]] const Resource& resource() const { return resource_; }

  [[nodiscard]] Pointer get(const Key& key) {
    const std::lock_guard lock(mutex_);
    return store(key.ns).get(key);
  }

  [[nodiscard]] std::vector<Pointer> owned_by(const Meta& owner) {
    const std::lock_guard lock(mutex_);
    auto objects = store(owner.key.ns).owned_by(owner.uid);
    // Anyone can claim an owner in another namespace.
    std::erase_if(objects, [&](const Pointer& each) { return each->meta.key.ns != owner.key.ns; });
    return objects;
  }

  // Returns the objects of a namespace that have no controller.
  [[nodiscard]] std::vector<Pointer> orphans(const std::string& ns) {
    return owned_by({.key = {ns, ""}});
  }

  [[nodiscard]] std::vector<Pointer> named(const Key& prefix) {
    const std::lock_guard lock(mutex_);
    return store(prefix.ns).named(prefix);
  }

  [[nodiscard]] std::vector<Pointer> all() {
    std::vector<Pointer> objects;
    const std::lock_guard lock(mutex_);
    for (const auto& [ns, each] : stores_) std::ranges::move(each.all(), back_inserter(objects));
    return objects;
  }

  // Runs a request that returns the object at `key`, and caches the reply.
  Pointer write(const Key& key, const std::function<Json()>& request) {
    return remember(guarded(key, request));
  }

  // Sends a merge patch that fails with a conflict if the object has changed since `meta`.
  Pointer patch_if_unchanged(const Meta& meta, Json patch) {
    patch["metadata"]["resourceVersion"] = std::to_string(meta.version);
    return write(meta.key, [&] { return client_.merge_patch(resource_.path(meta.key), patch); });
  }

  void remove(const Meta& meta, const Removal& how = {}) {
    const auto lingering =
        guarded(meta.key, [&] { return client_.remove(resource_.path(meta.key), meta.uid, how); });
    if (lingering.is_null()) {
      forget(meta);
    } else {
      remember(lingering);
    }
  }

  // Reads from the server, so it also finds objects that we do not watch. Null if there is none.
  Pointer fetch(const Key& key) {
    const auto known = get(key);
    const auto object = client_.find(resource_.path(key));
    if (known && text_at(object, {"metadata", "uid"}) != known->meta.uid) forget(known->meta);
    return object.is_null() ? nullptr : remember(object);
  }

  // Returns the new object, or the one that already has its name, which may be anyone's.
  Pointer create_or_fetch(const Key& key, const Json& object) {
    try {
      return write(key, [&] { return client_.create(resource_.collection(key.ns), object); });
    } catch (const ApiError& error) {
      auto existing = error.already_exists() ? fetch(key) : nullptr;
      if (!existing) throw;
      return existing;
    }
  }

  // Makes the next refresh_stale() read the object back.
  void mark_stale(const Key& key) {
    const std::lock_guard lock(mutex_);
    stale_keys_[key] = ++marks_;
  }

  void refresh_stale(const std::string& ns) override {
    std::unique_lock lock(mutex_);
    for (const auto& [key, serial] : std::map(stale_keys_)) {
      if (key.ns != ns) continue;
      lock.unlock();
      fetch(key);
      lock.lock();
      if (stale_keys_.contains(key) && stale_keys_[key] == serial) stale_keys_.erase(key);
    }
  }

 private:
  Store<T>& store(const std::string& ns) { return stores_.at(stores_.contains("") ? "" : ns); }

  Json guarded(const Key& key, const std::function<Json()>& request) {
    try {
      return request();
    } catch (const ApiError& error) {
      if (error.outcome_unknown() || error.conflict() || error.not_found()) mark_stale(key);
      throw;
    }
  }

  Pointer remember(const Json& json) {
    auto object = std::make_shared<const T>(parse_(json));
    // No event would ever remove an object that the watch does not select.
    if (label_.empty() || at(json, {"metadata", "labels"}).contains(label_)) {
      change([&] { return store(object->meta.key.ns).written(object); });
    }
    return object;
  }

  void forget(const Meta& meta) {
    change([&] { return store(meta.key.ns).removed(meta.key, meta.uid); });
  }

  void change(const std::function<typename Store<T>::Changes()>& edit) {
    std::unique_lock lock(mutex_);
    const auto changes = edit();
    lock.unlock();
    for (const auto& object : changes) {
      for (const auto& listener : listeners_) listener(*object);
    }
  }

  WatchHandler handler_for(Store<T>& target) {
    auto items = std::make_shared<std::vector<Pointer>>();
    return {
        .begin_list =
            [this, &target, items] {
              items->clear();
              const std::lock_guard lock(mutex_);
              target.begin_list();
            },
        .list_item =
            [this, items](const Json& json) {
              items->push_back(std::make_shared<const T>(parse_(json)));
            },
        .end_list =
            [this, &target, items](std::uint64_t version) {
              change([&] { return target.listed(std::exchange(*items, {}), version); });
            },
        .event =
            [this, &target](const Json& json, bool deleted) {
              const auto object = std::make_shared<const T>(parse_(json));
              change([&] { return target.watched(object, deleted); });
            },
        .is_known =
            [this, &target](const Key& key, std::uint64_t version) {
              const std::lock_guard lock(mutex_);
              return target.echoed(key, version);
            },
    };
  }

  Client& client_;
  Resource resource_;
  std::string label_;
  Parse parse_;
  std::vector<Listener> listeners_;
  std::mutex mutex_;
  std::map<std::string, Store<T>> stores_;
  std::map<Key, std::uint64_t> stale_keys_;
  std::uint64_t marks_ = 0;
  std::list<Watcher> watchers_;  // These stand last, so that their threads end first.
};

}  // namespace tensor::kube
