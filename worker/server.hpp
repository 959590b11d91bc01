// Starts the stock TensorFlow server that each pod of a `runtime: Native` job runs, through
// libtensorflow's C API. The worker's main() calls it once.
#pragma once

#include "worker/activity.hpp"
#include "worker/settings.hpp"

namespace tensor::worker {

// Returns once the server is ready, or throws std::runtime_error. It sets environment variables, so
// call it before any other thread starts. The server cannot be stopped, so leave with _exit.
void start_server(const Settings& settings, Activity& activity);

}  // namespace tensor::worker
