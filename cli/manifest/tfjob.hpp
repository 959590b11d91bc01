// Converts a Kubeflow TFJob into a TensorCluster for `kubectl tensor import`. It does no I/O.
#pragma once

#include "cli/manifest/manifest.hpp"

namespace tensor::cli {

struct Imported {
  Json cluster;
  Findings warnings;  // What was dropped, or will behave differently.
};

// Throws InputErrors that point into the TFJob.
[[nodiscard]] Imported convert_tfjob(const Manifest& tfjob);

}  // namespace tensor::cli
