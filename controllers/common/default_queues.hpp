// DefaultQueues says whether a namespace has a Kueue LocalQueue named `default`. Kueue may not be
// installed, so it watches nothing: it asks, and keeps the answer for a minute. It is thread-safe.
#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "lib/kube/client.hpp"
#include "lib/kube/object.hpp"

namespace tensor::controllers {

class DefaultQueues {
 public:
  // Returns whether the cluster's namespace has one, as read no earlier than the cluster was made.
  [[nodiscard]] bool exists(kube::Client& client, const kube::Meta& cluster, Time now);

 private:
  struct Response {
    std::string text;
    Time fetched;
  };

  std::string remembered(const std::string& path, Time earliest, Time now,
                         const std::function<std::string()>& request);

  std::mutex mutex_;
  std::map<std::string, Response> responses_;
};

}  // namespace tensor::controllers
