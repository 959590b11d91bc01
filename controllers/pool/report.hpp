#pragma once

#include "controllers/pool/snapshot.hpp"

namespace tensor::controllers {

// The status of an advanced snapshot. No I/O.
[[nodiscard]] api::PoolStatus report(const Snapshot& snapshot);

}  // namespace tensor::controllers
