#pragma once

// What the API server does to a new TensorCluster, done from the CRD that is built in.

#include "cli/manifest/manifest.hpp"

namespace tensor::cli {

[[nodiscard]] const Json& cluster_schema();

// Drops nulls and status, fills in defaults, and returns what the server would refuse.
[[nodiscard]] Findings admit(Json& cluster);

// The manifest as the server would store it. Throws InputErrors.
[[nodiscard]] api::Cluster admitted_cluster(const Manifest& manifest, const std::string& ns);

}  // namespace tensor::cli
