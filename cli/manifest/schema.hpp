// Defaults and validates a TensorCluster offline as the API server would, from a copy of the CRD
// that is built in. `render`, `simulate` and `import` call it.
#pragma once

#include "cli/manifest/manifest.hpp"

namespace tensor::cli {

[[nodiscard]] const Json& cluster_schema();

// Drops nulls and status, fills in defaults, and returns what the server would refuse.
[[nodiscard]] Findings admit(Json& cluster);

// Returns the manifest as the server would store it, or throws InputErrors.
[[nodiscard]] api::Cluster admitted_cluster(const Manifest& manifest, const std::string& ns);

}  // namespace tensor::cli
