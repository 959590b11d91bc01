// Runs blocking work, such as API requests, in parallel on reused threads. It is thread-safe.
#pragma once

#include <cstddef>
#include <functional>

namespace tensor {

// Starts `work` at once: on a thread that earlier work has left idle, or else on a new one. A new
// thread costs more than a request, as cpp-httplib compiles a regex in each. `work` must not throw.
void in_spare_thread(std::function<void()> work);

// Calls `work` for 0 to count - 1, in that order, on up to `threads` threads. An exception keeps
// further calls from starting, and is rethrown here.
void parallel_for(std::size_t count, std::size_t threads,
                  const std::function<void(std::size_t)>& work);

}  // namespace tensor
