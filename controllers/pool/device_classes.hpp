// Reads the device classes of a job's claim by name, as Dynamic Resource Allocation may be off.
#pragma once

#include "domain/view/worker_image.hpp"
#include "lib/kube/client.hpp"

namespace tensor::controllers {

// The result throws kube::ApiError if the API server cannot be asked.
[[nodiscard]] ReadClasses class_reader(kube::Client& client, const std::string& ns);

}  // namespace tensor::controllers
