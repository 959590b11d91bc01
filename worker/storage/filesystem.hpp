// Gives TensorFlow the scheme s3://, through its interface for filesystem plugins.
#pragma once

#include <tensorflow/c/tf_status.h>

#include "worker/storage/block_cache.hpp"

namespace tensor::worker {

// Call this once, before the server starts. A plugin of the user's that has the scheme keeps it.
void register_s3(std::size_t cache_bytes);

// Turns an exception into a status that names the URL.
void set_failure(TF_Status* status, const std::string& url, const std::exception& error);

[[nodiscard]] CacheCounts block_cache_counts();

}  // namespace tensor::worker
