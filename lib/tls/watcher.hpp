// Watcher rereads the TLS files of a mounted Secret on a thread of its own. It skips unusable files
// with a warning, so that a bad Secret does not take a running program down.
#pragma once

#include <functional>
#include <thread>

#include "lib/tls/identity.hpp"

namespace tensor::tls {

class Watcher {
 public:
  // Calls `take` now, and after each change. Throws InputError if the files are unusable now.
  Watcher(const std::string& folder, std::function<void(const Identity&)> take);

 private:
  std::jthread thread_;
};

}  // namespace tensor::tls
