#include "worker/gpus.hpp"

#include <cstdlib>
#include <stdexcept>
#include <unordered_map>

#include <absl/status/status.h>

#include "worker/patches/determinism.hpp"

// libtensorflow ships without the headers of these.
namespace tensorflow {
struct DeviceFactory {
  static absl::Status ListAllPhysicalDevices(std::vector<std::string>* devices);
  static absl::Status GetAnyDeviceDetails(int index,
                                          std::unordered_map<std::string, std::string>* details);
};
}  // namespace tensorflow

namespace tsl {
void enable_tensor_float_32_execution(bool is_enabled);
}

namespace tensor::worker {
namespace {

std::vector<std::string> gpu_models() {
  using tensorflow::DeviceFactory;
  std::vector<std::string> devices;
  if (const auto status = DeviceFactory::ListAllPhysicalDevices(&devices); !status.ok()) {
    throw std::runtime_error("cannot list the GPUs: " + status.ToString());
  }
  std::vector<std::string> models;
  for (int index = 0; index < std::ssize(devices); ++index) {
    if (!devices[index].starts_with("/physical_device:GPU:")) continue;
    std::unordered_map<std::string, std::string> details;
    // A plugin's device may have no details until it is in use.
    DeviceFactory::GetAnyDeviceDetails(index, &details).IgnoreError();
    models.push_back(details.try_emplace("device_name", "unnamed").first->second);
  }
  return models;
}

}  // namespace

std::vector<std::string> set_up_gpus(const Settings& settings) {
  // TensorFlow would take all of a GPU's memory at once, although tasks may share that GPU.
  setenv("TF_FORCE_GPU_ALLOW_GROWTH", "true", 0);
  auto models = gpu_models();
  if (!models.empty()) {
    tsl::enable_tensor_float_32_execution(settings.allows_tf32);
    if (!settings.has_own_determinism) use_deterministic_kernels();
  }
  return models;
}

}  // namespace tensor::worker
