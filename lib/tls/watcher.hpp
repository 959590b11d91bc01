// Watcher follows a mounted Secret on a thread of its own. Files that could not be used are passed
// over with a warning, so that a spoilt Secret does not take a running program down.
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
