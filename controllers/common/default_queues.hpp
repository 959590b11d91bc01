// DefaultQueues remembers which namespaces have a LocalQueue named `default`. It cannot watch them,
// as Kueue may not be installed, and then it asks about no namespace. It is thread-safe.
#pragma once

#include <functional>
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
    std::string text;
    Time asked;
  };

  std::string remembered(const std::string& question, Time earliest, Time now,
                         const std::function<std::string()>& ask);

  std::mutex mutex_;
  std::map<std::string, Answer> answers_;
};

}  // namespace tensor::controllers
