#pragma once

// What this process has used.

namespace tensor {

[[nodiscard]] double cpu_seconds();
[[nodiscard]] double resident_bytes();

}  // namespace tensor
