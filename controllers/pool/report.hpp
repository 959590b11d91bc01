// Computes a TensorPool's counts and conditions for step(). This is a pure function.
#pragma once

#include "controllers/pool/snapshot.hpp"

namespace tensor::controllers {

// Returns the status for a snapshot from advance().
[[nodiscard]] api::PoolStatus report(const Snapshot& snapshot);

}  // namespace tensor::controllers
