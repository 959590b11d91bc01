// DefaultQueues remembers which namespaces have a LocalQueue named `default`. It asks by name, as
// Kueue may not be installed. It is thread-safe.
#pragma once

#include <map>
#include <mutex>

#include "lib/kube/client.hpp"
#include "lib/kube/object.hpp"

namespace tensor::controllers {

class DefaultQueues {
 public:
  // The answer is never older than the cluster, whose first pods depend on it.
  [[nodiscard]] bool exists(kube::Client& client, const kube::Meta& cluster, Time now);

 private:
  struct Answer {
    bool exists = false;
    Time asked;
  };
  std::mutex mutex_;
  std::map<std::string, Answer> answers_;
};

}  // namespace tensor::controllers
