// Has TensorFlow choose GPU kernels that give the same bits each time, and names any op that has
// none.
#pragma once

namespace tensor::worker {

// TensorFlow's own switch also refuses random ops without a seed and the clock, and serialises
// tf.data. This one leaves those alone.
void use_deterministic_kernels();

// Says whether this switch or TensorFlow's is on.
[[nodiscard]] bool has_deterministic_kernels();

}  // namespace tensor::worker
