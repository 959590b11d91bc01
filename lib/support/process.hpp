// Measures this process's own CPU time and memory, for its Prometheus metrics.
#pragma once

namespace tensor {

[[nodiscard]] double cpu_seconds();
[[nodiscard]] double resident_bytes();

}  // namespace tensor
