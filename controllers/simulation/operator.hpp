// Operator stands in for the reconcilers in the simulation test. It runs the real pool and
// autoscaler steps and Store, and a reduced cluster reconcile, on a World whose writes may fail.
#pragma once

#include "controllers/simulation/history.hpp"
#include "controllers/simulation/world.hpp"
#include "domain/hpa/behavior.hpp"
#include "lib/kube/store.hpp"

namespace tensor::controllers::simulation {

class Operator {
 public:
  // Lists everything, and remembers nothing.
  Operator(World& world, Bug bug);

  int percent_of_writes_failing = 0;

  void deliver_events(std::size_t at_most);
  void reconcile_cluster();
  // Returns when the pool asks to be reconciled again.
  std::optional<Time> reconcile_pool(const std::string& job);
  void autoscale(const std::string& job, int wanted);

 private:
  struct WriteFailed {};

  // The write may fail before or after it takes effect, which ends the reconcile. Afterwards, the
  // object is read back, as refresh_stale() does.
  template <class T>
  void write(Table<T>& table, kube::Store<T>& store, const std::string& name,
             const std::function<void()>& effect);
  [[nodiscard]] ClusterView view() const;
  [[nodiscard]] std::optional<Snapshot> snapshot_of(const std::string& job);
  [[nodiscard]] Plan plan_with_bug(Snapshot snapshot) const;
  void perform(const Snapshot& snapshot, const Action& action);

  World& world_;
  Bug bug_;
  kube::Store<api::Cluster> clusters_;
  kube::Store<api::Pool> pools_;
  kube::Store<Pod> pods_;
  std::map<std::string, std::map<int, int>> crashes_;
  std::map<std::string, Time> status_written_;
  std::vector<hpa::Recommendation> recommendations_;
};

}  // namespace tensor::controllers::simulation
