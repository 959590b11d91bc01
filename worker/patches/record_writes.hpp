// Publishes a TFRecord file in a bucket only once the op that writes it has succeeded, and fails
// the op if publishing does. That op drops its file unclosed, whether it succeeded or failed, so a
// filesystem alone cannot tell.
#pragma once

#include "worker/patches/kernels.hpp"
#include "worker/storage/buckets.hpp"

namespace tensor::worker {

// Takes a file that has been dropped, and returns true, if it is that op's.
bool await_outcome(const std::string& url, std::unique_ptr<ObjectWriter>& file);

inline bool writes_records(std::string_view kernel) { return kernel.ends_with("12ToTFRecordOpE"); }

// Returns what such a kernel should call when it is done, which first publishes its file.
std::function<void()> publishing_first(tensorflow::OpKernelContext* context,
                                       std::function<void()> done);

}  // namespace tensor::worker
