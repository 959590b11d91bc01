// Starts the stock TensorFlow server that each pod of a `runtime: Native` job runs, through
// libtensorflow's C API. The worker's main() calls it once.
#pragma once

#include "worker/activity.hpp"
#include "worker/settings.hpp"

namespace tensor::worker {

[[nodiscard]] const char* tensorflow_version();

// The server cannot be stopped, so leave with _exit. Call this before any other thread starts, as
// it sets environment variables. It returns once clients may come, or throws std::runtime_error.
void start_server(const Settings& settings, Activity& activity);

}  // namespace tensor::worker
