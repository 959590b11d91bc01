// Makes TensorFlow choose GPU kernels that give the same bits each time. An op that is known to
// have none runs on the CPU, and any other that refuses is named. It replaces the function by which
// kernels check TensorFlow's own switch.
#pragma once

namespace tensor::worker {

// Turns it on. Unlike TensorFlow's switch, this still allows unseeded random ops and the clock, and
// keeps tf.data parallel.
void use_deterministic_kernels();

// Says whether this switch or TensorFlow's is on.
[[nodiscard]] bool has_deterministic_kernels();

}  // namespace tensor::worker
