#pragma once

#include "controllers/common/pace.hpp"
#include "lib/kube/controller.hpp"
#include "lib/kube/error.hpp"

namespace tensor::controllers {

// Decides whether one object gets its turn: not before its pace allows, and never again once its
// namespace has begun to terminate, where every write would be refused.
class Turns {
 public:
  kube::Requeue take(const std::function<kube::Requeue()>& turn) {
    if (namespace_ending_) return std::nullopt;
    if (const auto delay = pace_.delay(Monotonic::now())) return delay;
    try {
      return turn();
    } catch (const kube::ApiError& error) {
      if (!error.namespace_terminating()) throw;
      namespace_ending_ = true;
      return std::nullopt;
    }
  }

  // A turn calls this with the number of pods that it looks at.
  void charge(std::size_t pods) { pace_.charge(pods, Monotonic::now()); }

 private:
  Pace pace_;
  bool namespace_ending_ = false;
};

}  // namespace tensor::controllers
