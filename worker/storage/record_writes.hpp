// TensorFlow's op that writes TFRecords drops its file unclosed, whether it succeeded or failed, so
// a filesystem cannot know whether to publish it. This watches that op, publishes the file only
// once the op has succeeded, and fails the op if publishing does.
#pragma once

#include "worker/storage/buckets.hpp"

namespace tensor::worker {

// Takes a file that has been dropped, and returns true, if it is that op's.
bool await_outcome(const std::string& url, std::unique_ptr<ObjectWriter>& file);

}  // namespace tensor::worker
