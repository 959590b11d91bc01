// Certificates keeps one cluster's TLS Secret usable: it makes and renews the operator's own, and
// checks the user's. It reads them by name, as a watch would need the right to list all Secrets.
#pragma once

#include "controllers/common/context.hpp"

namespace tensor::controllers {

class Certificates {
 public:
  // Checks the Secret once `due()` has come. Throws kube::ApiError if the API server fails.
  std::optional<Problem> ensure(Context& context, const api::Cluster& cluster, Time now);
  [[nodiscard]] Time due() const { return due_; }

 private:
  Time due_;
  std::optional<Problem> problem_;
  std::string seen_;  // This is a hash of the public files.
};

}  // namespace tensor::controllers
