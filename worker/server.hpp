#pragma once

#include "worker/activity.hpp"
#include "worker/settings.hpp"

namespace tensor::worker {

[[nodiscard]] const char* tensorflow_version();

// Starts TensorFlow's server, which cannot be stopped: leave with _exit. Returns once clients may
// come. Call it before any other thread starts, as it sets environment variables.
// Throws std::runtime_error.
void start_server(const Settings& settings, Activity& activity);

}  // namespace tensor::worker
