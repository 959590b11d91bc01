// Gives libraries the release's version, which is that of helm/Chart.yaml.
#pragma once

namespace tensor {

[[nodiscard]] const char* release_version();

}  // namespace tensor
