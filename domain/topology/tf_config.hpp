// Builds TF_CONFIG, the variable from which tf.distribute learns a Custom task's cluster. The pod
// builder calls this pure function.
#pragma once

#include <string>

#include "domain/topology/names.hpp"

namespace tensor::topology {

// Linux starts no program with a variable over 128 KiB, counting "TF_CONFIG=" and a final NUL.
inline constexpr std::size_t max_tf_config_bytes = 128 * 1024 - 11;

// The result lists every task of the jobs in `listed`. If the job of `self` is not
// among them, that job is sparse and holds `self` alone.
[[nodiscard]] std::string tf_config(const Addressing& addressing, const JobSizes& listed,
                                    const TaskId& self);

}  // namespace tensor::topology
