// Takes our pods out of Kueue's hands where it would keep them for ever. A stopped member of a pod
// group keeps its finalizer until a replacement comes, which cannot while it has the name. A
// gateway is gated if the namespace has a default queue, where it could wait behind its own
// workers.
#pragma once

#include "controllers/common/context.hpp"
#include "lib/kube/controller.hpp"

namespace tensor::controllers {

class FinalizerReconciler {
 public:
  explicit FinalizerReconciler(Context& context);

  kube::Controller controller;

 private:
  kube::Requeue reconcile(const kube::Key& key);

  Context& context_;
};

}  // namespace tensor::controllers
