// PortForward runs `kubectl port-forward` to a gateway's pod, and never outlives this process.
#pragma once

#include <reproc++/reproc.hpp>

#include "cli/cluster/session.hpp"

namespace tensor::cli {

class PortForward {
 public:
  // A `local_port` of 0 leaves the choice to kubectl.
  PortForward(const Options& options, const Pod& gateway, int local_port);

  // Reads what kubectl prints within `wait`. Returns false once it has ended.
  bool follow(Duration wait);

  std::optional<int> port;  // Set once kubectl listens.
  std::string last_error = "kubectl port-forward ended";

 private:
  reproc::process process_;
  std::string unread_;
};

}  // namespace tensor::cli
