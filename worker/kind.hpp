// Describes all that is known to make this worker round otherwise than another.
#pragma once

#include <string>
#include <vector>

#include "worker/settings.hpp"

namespace tensor::worker {

// Each trait has the form "name: value". Clients show these to their users.
using Kind = std::vector<std::string>;

[[nodiscard]] Kind kind_of_worker(const Settings& settings, const std::vector<std::string>& gpus);

}  // namespace tensor::worker
