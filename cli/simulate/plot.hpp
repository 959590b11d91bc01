// Draws a finished simulation for `kubectl tensor simulate --plot`. It does no I/O.
#pragma once

#include "cli/simulate/simulation.hpp"

namespace tensor::cli {

// Returns an SVG of the size over time, and of each metric's load beside its capacity.
[[nodiscard]] std::string plot(const Simulation& simulation);

}  // namespace tensor::cli
