#pragma once

#include "controllers/pool/snapshot.hpp"

namespace tensor::controllers {

// The status of an advanced snapshot, but for the worker images. No I/O.
[[nodiscard]] api::PoolStatus report(const Snapshot& snapshot);

// Whether the two differ in what must be stored before the plan is carried out.
[[nodiscard]] bool must_store(const api::PoolStatus& status, const api::PoolStatus& stored);

}  // namespace tensor::controllers
