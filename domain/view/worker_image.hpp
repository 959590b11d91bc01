// Chooses a Native job's default image by the GPUs that it asks for, as a resource or through
// Dynamic Resource Allocation. These are pure functions.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "domain/view/settings.hpp"

namespace tensor {

// Names a ResourceClaim, or a ResourceClaimTemplate, that a task's container uses.
struct DeviceClaim {
  std::string name;
  bool is_template = false;
};

// Returns the device classes that a claim asks for, or nothing if the claim cannot be read.
using ReadClasses = std::function<std::optional<std::vector<std::string>>(const DeviceClaim&)>;

struct WorkerImage {
  std::string image;         // This is empty if the job names its own.
  bool wastes_gpu = false;   // The job asks for a GPU that this image cannot use.
  std::string unread_claim;  // An unreadable claim, which is assumed to be for an NVIDIA GPU.
};

[[nodiscard]] WorkerImage choose_worker_image(const api::Job& job, const Settings& settings,
                                              const ReadClasses& read_classes);

// Returns every device class that a ResourceClaim or its template names, in any version of the API.
[[nodiscard]] std::vector<std::string> device_classes(const Json& claim);

}  // namespace tensor
