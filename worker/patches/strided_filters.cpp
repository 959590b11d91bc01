#include "worker/patches/strided_filters.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <tensorflow/c/tf_tensor.h>

#include "worker/patches/patch.hpp"

namespace tensorflow {

// Each of these two has room for the members of TensorFlow's class, which are a few pointers.
class Tensor {
 public:
  Tensor();
  ~Tensor();

 private:
  std::array<void*, 16> room_;
};
class AttrSlice {
 public:
  explicit AttrSlice(const NodeDef& node);

 private:
  std::array<void*, 4> room_;
};

absl::Status GetNodeAttr(const AttrSlice& node, std::string_view name, std::string* value);
absl::Status GetNodeAttr(const AttrSlice& node, std::string_view name, std::vector<int>* value);
absl::Status TF_TensorToTensor(const TF_Tensor* from, Tensor* to);

}  // namespace tensorflow

namespace tensor::worker {

using tensorflow::OpKernelContext;
using tensorflow::Tensor;

// This is the method OpKernelContext::input, which is replaced at the end of this file.
const Tensor& input_of(const OpKernelContext* context,
                       int index) __asm__("_ZNK10tensorflow15OpKernelContext5inputEi");

namespace {

const auto& patch =
    patches.emplace_back("strided_filters", "corrupt gradients", std::vector{symbol_of(&input_of)});
constexpr int safe_channels = 16;

// The kernel that this thread runs in `context` gets `image` as its first input.
struct Substitute {
  const OpKernelContext* context = nullptr;
  const Tensor* image = nullptr;
};
thread_local Substitute substitute;

// Returns the axis along which to crop the image, if oneDNN would fail on it as it is.
std::optional<int> axis_to_crop(const tensorflow::AttrSlice& node, const TF_Tensor* image,
                                const TF_Tensor* filter_sizes, const TF_Tensor* gradient) {
  const auto* const sizes = static_cast<const std::int32_t*>(TF_TensorData(filter_sizes));
  const bool is_1x1 = TF_TensorElementCount(filter_sizes) == 4 && sizes[0] == 1 && sizes[1] == 1;
  const bool has_pixels = TF_NumDims(image) == 4 && TF_TensorByteSize(image) > 0;
  if (!is_1x1 || !has_pixels || TF_NumDims(gradient) != 4) return {};
  std::string format;  // It is "NHWC" or "NCHW".
  std::vector<int> strides;
  if (!GetNodeAttr(node, "data_format", &format).ok()) return {};
  if (!GetNodeAttr(node, "strides", &strides).ok()) return {};
  const auto axis_of = [&](char letter) { return static_cast<int>(format.find(letter)); };
  if (TF_Dim(image, axis_of('C')) >= safe_channels) return {};
  for (const int axis : {axis_of('H'), axis_of('W')}) {
    const bool is_divided = TF_Dim(image, axis) == TF_Dim(gradient, axis) * strides[axis];
    if (strides[axis] > 1 && is_divided) return axis;
  }
  return {};
}

// Returns a copy of a batch of images, with one row or column less at the end.
CTensor cropped(const TF_Tensor* image, int axis) {
  std::array shape{TF_Dim(image, 0), TF_Dim(image, 1), TF_Dim(image, 2), TF_Dim(image, 3)};
  std::size_t runs = 1;
  for (int outer = 0; outer < axis; ++outer) runs *= shape[outer];
  const std::size_t whole = TF_TensorByteSize(image) / runs;
  const std::size_t kept = whole - (whole / shape[axis]);
  --shape[axis];
  CTensor copy(TF_AllocateTensor(TF_TensorType(image), shape.data(), 4, runs * kept),
               TF_DeleteTensor);
  const auto* const from = static_cast<const char*>(TF_TensorData(image));
  auto* const to = static_cast<char*>(TF_TensorData(copy.get()));
  for (std::size_t run = 0; run < runs; ++run) {
    std::copy_n(from + (run * whole), kept, to + (run * kept));
  }
  return copy;
}

}  // namespace

void with_safe_image(const tensorflow::OpKernel& kernel, OpKernelContext* context,
                     const std::function<void()>& compute) {
  const CTensor image = view_of_input(context, 0);
  const auto axis = axis_to_crop(tensorflow::AttrSlice(node_of(kernel)), image.get(),
                                 view_of_input(context, 1).get(), view_of_input(context, 2).get());
  if (!axis) return compute();
  Tensor safe;
  // Only a tensor of resources can fail to convert.
  tensorflow::TF_TensorToTensor(cropped(image.get(), *axis).get(), &safe).IgnoreError();
  substitute = {.context = context, .image = &safe};
  compute();
  substitute = {};
}

const Tensor& input_of(const OpKernelContext* context, int index) {
  static auto* const original = library_version(&input_of);
  if (context == substitute.context && index == 0) return *substitute.image;
  return original(context, index);
}

}  // namespace tensor::worker
