// ReconcileGate wraps one object's reconciles. It delays them by the RateLimiter, and ends them
// once the namespace is terminating, where every write would fail. It is not thread-safe.
#pragma once

#include "controllers/common/rate_limiter.hpp"
#include "lib/kube/controller.hpp"
#include "lib/kube/error.hpp"

namespace tensor::controllers {

class ReconcileGate {
 public:
  kube::Requeue run(const std::function<kube::Requeue()>& reconcile) {
    if (namespace_ending_) return std::nullopt;
    if (const auto delay = limiter_.delay(Monotonic::now())) return delay;
    try {
      return reconcile();
    } catch (const kube::ApiError& error) {
      if (!error.namespace_terminating()) throw;
      namespace_ending_ = true;
      return std::nullopt;
    }
  }

  // A reconcile calls this with the number of pods that it looks at.
  void charge(std::size_t pods) { limiter_.charge(pods, Monotonic::now()); }

 private:
  RateLimiter limiter_;
  bool namespace_ending_ = false;
};

}  // namespace tensor::controllers
