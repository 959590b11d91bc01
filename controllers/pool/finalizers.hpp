// The finalizer controller removes Kueue's finalizer and gates from pods that it would hold for
// ever: a stopped member of a pod group, which waits for a replacement that needs its name, and a
// gateway in a namespace's default queue, which could wait behind its own workers.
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
