// Finds the task's GPUs, and has them compute as repeatably and precisely as a CPU does.
#pragma once

#include <string>
#include <vector>

#include "worker/settings.hpp"

namespace tensor::worker {

// Returns the model of each GPU. Call it once plugins are loaded, and before the server starts.
// Throws std::runtime_error.
std::vector<std::string> set_up_gpus(const Settings& settings);

}  // namespace tensor::worker
