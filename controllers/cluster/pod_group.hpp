// PodGroup keeps one cluster's PodGroup as it should be. The kind may not be installed, so it is
// never watched: it is read when it should change, and now and then besides.
#pragma once

#include "controllers/common/context.hpp"

namespace tensor::controllers {

class PodGroup {
 public:
  // Creates or repairs the PodGroup. Throws kube::ApiError if the API server fails.
  std::optional<Problem> ensure(kube::Client& client, const ClusterView& view,
                                const api::Scheduling& scheduling, Time now);
  [[nodiscard]] Time due() const { return due_; }

 private:
  Time due_;
  std::string hash_;
  std::optional<Problem> problem_;
};

}  // namespace tensor::controllers
