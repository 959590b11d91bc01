#include "worker/patches/determinism.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <string_view>
#include <unordered_map>

#include <absl/container/inlined_vector.h>
#include <absl/status/status.h>
#include <google/protobuf/message.h>

#include "worker/patches/patch.hpp"

namespace tsl {
bool OpDeterminismRequired();
struct DeviceType {
  std::string name;
};
struct DeviceNameUtils {
  struct ParsedName;
};
}  // namespace tsl

namespace tensorflow {
class NodeDef;
absl::Status AttachDef(const absl::Status& status, const NodeDef& node, bool allows_several);
using PrioritizedTypes = absl::InlinedVector<std::pair<tsl::DeviceType, int>, 4>;
absl::Status SupportedDeviceTypesForNode(const std::vector<tsl::DeviceType>& offered,
                                         const NodeDef& node, PrioritizedTypes* supported,
                                         const tsl::DeviceNameUtils::ParsedName* task);
}  // namespace tensorflow

namespace tensor::worker {
namespace {

constexpr std::string_view explanation = " has no deterministic kernel for a GPU";
std::atomic<bool> is_on = false;
const auto& patch = patches.emplace_back(
    "determinism", "round unrepeatably",
    std::vector{symbol_of(&tsl::OpDeterminismRequired), symbol_of(&tensorflow::AttachDef),
                symbol_of(&tensorflow::SupportedDeviceTypesForNode)});

// These are the ops whose CUDA kernels refuse to be deterministic, whatever their inputs. Python
// avoids some of them, but only under TensorFlow's own switch, which a client does not have on.
constexpr std::array ops_for_the_cpu{"AdjustContrastv2",
                                     "Bincount",
                                     "CropAndResizeGradBoxes",
                                     "CropAndResizeGradImage",
                                     "DenseBincount",
                                     "Dilation2DBackpropFilter",
                                     "Dilation2DBackpropInput",
                                     "FakeQuantWithMinMaxVarsGradient",
                                     "FakeQuantWithMinMaxVarsPerChannelGradient",
                                     "MaxPoolGradWithArgmax",
                                     "ResizeNearestNeighborGrad",
                                     "SoftmaxCrossEntropyWithLogits",
                                     "SparseSoftmaxCrossEntropyWithLogits",
                                     "SparseTensorDenseMatMul"};

// Returns whether the caller at this address wants determinism for another purpose than rounding.
bool is_exempt(const void* code) {
  // Finding a function's name takes a pass over all of the library's symbols.
  static auto* const known = new std::unordered_map<const void*, bool>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const auto [entry, is_new] = known->try_emplace(code, false);
  if (Dl_info found{}; is_new && dladdr(code, &found) != 0 && found.dli_sname != nullptr) {
    constexpr std::array exempt{"GuardedPhiloxRandom", "TimestampOp", "4data16GetOptimizations"};
    entry->second = std::ranges::any_of(exempt, [&](const char* name) {
      return std::string_view(found.dli_sname).find(name) != std::string::npos;
    });
  }
  return entry->second;
}

// Returns whether a kernel refuses for want of determinism. Several do not say which op they are.
bool is_unexplained_refusal(const absl::Status& status) {
  const std::string_view message = status.message();
  return is_on && absl::IsUnimplemented(status) && message.find("eterminis") != std::string::npos &&
         message.find(explanation) == std::string::npos;
}

std::string op_of(const tensorflow::NodeDef& node) {
  const auto& it = reinterpret_cast<const google::protobuf::Message&>(node);
  return it.GetReflection()->GetString(it, it.GetDescriptor()->FindFieldByName("op"));
}

absl::Status explained(const absl::Status& refusal, const std::string& op) {
  return absl::UnimplementedError(
      "the op " + op + std::string(explanation) +
      "; to run it anyway, with bits that may differ from run to run, set TF_DETERMINISTIC_OPS=0 in"
      " the job's template. TensorFlow says: " +
      std::string(refusal.message()));
}

}  // namespace

void use_deterministic_kernels() { is_on = true; }

bool has_deterministic_kernels() { return tsl::OpDeterminismRequired(); }

}  // namespace tensor::worker

namespace worker = tensor::worker;

bool tsl::OpDeterminismRequired() {
  static auto* const original = worker::library_version(&OpDeterminismRequired);
  return worker::is_on ? !worker::is_exempt(__builtin_return_address(0)) : original();
}

// Replaces the call that adds a failed node to its error, to name the op and the remedy.
absl::Status tensorflow::AttachDef(const absl::Status& status, const NodeDef& node,
                                   bool allows_several) {
  static auto* const original = worker::library_version(&AttachDef);
  if (!worker::is_unexplained_refusal(status)) return original(status, node, allows_several);
  return original(worker::explained(status, worker::op_of(node)), node, allows_several);
}

// Replaces the call that asks which devices have a kernel for a node. An op that would refuse to
// run on the GPU then seems to have no kernel there, so TensorFlow places it on the CPU.
absl::Status tensorflow::SupportedDeviceTypesForNode(const std::vector<tsl::DeviceType>& offered,
                                                     const NodeDef& node,
                                                     PrioritizedTypes* supported,
                                                     const tsl::DeviceNameUtils::ParsedName* task) {
  static auto* const original = worker::library_version(&SupportedDeviceTypesForNode);
  const bool avoids_gpu = worker::has_deterministic_kernels() &&
                          std::ranges::count(worker::ops_for_the_cpu, worker::op_of(node)) > 0;
  return original(avoids_gpu ? std::vector<tsl::DeviceType>{{"CPU"}} : offered, node, supported,
                  task);
}
