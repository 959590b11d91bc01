#pragma once

#include "cli/simulate/simulation.hpp"

namespace tensor::cli {

// A self-contained SVG: the size over time, and each metric's load beside its capacity.
[[nodiscard]] std::string plot(const Simulation& simulation);

}  // namespace tensor::cli
