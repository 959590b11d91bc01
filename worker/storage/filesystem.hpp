// Gives TensorFlow the scheme s3://, through its interface for filesystem plugins.
#pragma once

#include "worker/storage/block_cache.hpp"

namespace tensor::worker {

// Call this once, before the server starts. A plugin of the user's that has the scheme keeps it.
void register_s3(std::size_t cache_bytes);

[[nodiscard]] CacheCounts block_cache_counts();

}  // namespace tensor::worker
