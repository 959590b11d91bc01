// Metrics collects what the operator serves at /metrics: its requests, its reconciles, and the
// state of each cluster and pool. It is thread-safe.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "domain/api/cluster.hpp"
#include "domain/api/pool.hpp"
#include "lib/kube/controller.hpp"

namespace tensor {

class Metrics {
 public:
  Metrics();
  ~Metrics();

  void count_request(const std::string& method, int status, std::size_t bytes_sent);
  void set_backlog(const std::string& controller, std::size_t keys);
  [[nodiscard]] kube::Controller::Observer reconcile_observer(const std::string& controller);

  [[nodiscard]] std::string render(
      bool leading, const std::vector<std::shared_ptr<const api::Cluster>>& clusters,
      const std::vector<std::shared_ptr<const api::Pool>>& pools) const;

 private:
  struct Families;
  std::unique_ptr<Families> families_;
};

}  // namespace tensor
