// The autoscaler is the controller that sizes a TensorPool whose job has `autoscaling`, as an HPA
// would. Of the pool, it writes only /scale and its own part of the status.
#pragma once

#include "controllers/autoscaler/sampler.hpp"
#include "controllers/autoscaler/step.hpp"
#include "controllers/common/state_map.hpp"
#include "lib/kube/controller.hpp"

namespace tensor::controllers {

class AutoscalerReconciler {
 public:
  explicit AutoscalerReconciler(Context& context);

  kube::Controller controller;

 private:
  struct State {
    Sampler sampler;
    std::vector<hpa::Recommendation> recommendations;
    std::optional<Time> first_seen;
    Time status_written;
  };

  kube::Requeue reconcile(const kube::Key& key);
  std::shared_ptr<const api::Pool> store(const api::Pool& pool,
                                         const api::AutoscalerStatus& status);
  void rescale(const api::Pool& pool, int replicas);

  Context& context_;
  StateMap<State> states_;
};

}  // namespace tensor::controllers
