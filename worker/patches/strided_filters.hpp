// Avoids a fault in oneDNN's gradient for a 1x1 filter with a stride and under 16 input channels.
// If the strides divide the image exactly, oneDNN gathers the pixels into a buffer that is too
// small, and so crashes or gives wrong numbers (its issue 6035). No window reaches the last row of
// such an image. So the kernel gets the image without that row, and oneDNN takes another way.
#pragma once

#include <functional>
#include <string_view>

#include "worker/patches/kernels.hpp"

namespace tensor::worker {

inline bool is_onednn_filter_gradient(std::string_view kernel) {
  return kernel.find("MklConvCustomBackpropFilterOp") != std::string_view::npos;
}

// Calls `compute`, which runs such a kernel. Meanwhile the context gives an image that is safe.
void with_safe_image(const tensorflow::OpKernel& kernel, tensorflow::OpKernelContext* context,
                     const std::function<void()>& compute);

}  // namespace tensor::worker
