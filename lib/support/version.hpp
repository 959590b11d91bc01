// Returns the release's version, as helm/Chart.yaml states it, to code in libraries.
#pragma once

namespace tensor {

[[nodiscard]] const char* release_version();

}  // namespace tensor
