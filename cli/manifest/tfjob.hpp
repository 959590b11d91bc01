// Converts a Kubeflow TFJob into a TensorCluster for `kubectl tensor import`. It does no I/O.
#pragma once

#include "cli/manifest/manifest.hpp"

namespace tensor::cli {

struct Imported {
  Json cluster;
  Findings warnings;  // These name what was dropped, or will behave otherwise.
};

// Throws InputErrors that point into the TFJob.
[[nodiscard]] Imported convert_tfjob(const Manifest& tfjob);

}  // namespace tensor::cli
