// Takes Kueue's finalizer off our pods once they have stopped. In a pod group, Kueue keeps it until
// a replacement comes, which cannot while the old pod has the name; after a deletion, none ever
// does.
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
