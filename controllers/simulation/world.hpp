// World models the API server, the kubelet and the tasks for the simulation test. It throws a
// Violation when one of the operator's writes breaks an invariant.
#pragma once

#include <deque>
#include <random>
#include <stdexcept>

#include "controllers/pool/plan.hpp"

namespace tensor::controllers::simulation {

struct Violation : std::logic_error {
  using std::logic_error::logic_error;
};

// Holds the objects of one kind, and the events that the operator's watch has yet to deliver.
template <class T>
struct Table {
  std::map<std::string, std::shared_ptr<const T>> objects;
  std::deque<std::pair<std::shared_ptr<const T>, bool>> in_transit;  // True marks a deletion.
  std::uint64_t version = 0;

  std::shared_ptr<const T> put(T object, bool deleted = false) {
    object.meta.version = ++version;
    auto stored = std::make_shared<const T>(std::move(object));
    objects[stored->meta.key.name] = stored;
    if (deleted) objects.erase(stored->meta.key.name);
    in_transit.emplace_back(stored, deleted);
    return stored;
  }

  std::shared_ptr<const T> edit(const std::string& name, const std::function<void(T&)>& change) {
    auto object = *objects.at(name);
    change(object);
    return put(std::move(object));
  }

  [[nodiscard]] std::shared_ptr<const T> find(const std::string& name) const {
    const auto found = objects.find(name);
    return found == objects.end() ? nullptr : found->second;
  }
};

class World {
 public:
  explicit World(unsigned seed) : random_(seed) {}

  Time now{Seconds(1'000'000)};
  Table<api::Cluster> clusters;
  Table<api::Pool> pools;
  Table<Pod> pods;
  std::set<std::string> busy;  // These are the UIDs of pods that a client is using.

  [[nodiscard]] int roll(int sides) { return static_cast<int>(random_() % sides); }
  [[nodiscard]] const api::Cluster& cluster() const { return *clusters.objects.begin()->second; }

  // Forgets which tasks succeeded before the job's last restart or resize, as they may run again.
  void observe_group(const Snapshot& snapshot);
  // These make the operator's writes, each given the Snapshot that it was planned from. They return
  // the stored pod, or null after a conflict or a forced deletion.
  std::shared_ptr<const Pod> create(const Snapshot& snapshot, const Create& action);
  std::shared_ptr<const Pod> drain(const Snapshot& snapshot, const Drain& action);
  std::shared_ptr<const Pod> remove(const Snapshot& snapshot, const Delete& action);
  void rescale(const api::Pool& pool, int replicas);

  // Starts new pods and removes deleted ones: each with a chance of 1 in 3, or all if `surely`.
  void run_kubelet(bool surely);
  void exit_task(const std::string& name, int code);
  void delete_pod(const std::string& name);

 private:
  void check_takedown(const Snapshot& snapshot, const Pod& pod);

  std::minstd_rand random_;
  // These processes' pods were force-deleted, and the kubelet has yet to stop them.
  std::set<std::string> orphans_;
  std::set<std::string> taken_down_;   // A name stays here until its pod is ready again.
  std::set<std::string> have_served_;  // A name stays here until the operator takes its pod down.
  // The operator has seen these names succeed, in these groups.
  std::set<std::pair<std::string, std::string>> succeeded_;
  int failures_replaced_ = 0;
  std::vector<std::pair<Time, int>> rescales_;
};

// Pods of such a revision never become ready.
[[nodiscard]] inline bool is_bad(const std::string& revision) {
  return revision.starts_with("bad");
}

}  // namespace tensor::controllers::simulation
