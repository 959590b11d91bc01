#pragma once

#include "cli/manifest/manifest.hpp"

namespace tensor::cli {

struct Imported {
  Json cluster;
  Findings warnings;  // What was not carried over, or will behave otherwise.
};

// The TensorCluster for a Kubeflow TFJob. Throws InputErrors that point into the TFJob.
[[nodiscard]] Imported convert_tfjob(const Manifest& tfjob);

}  // namespace tensor::cli
