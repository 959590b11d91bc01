#pragma once

#include <string>

#include "domain/topology/names.hpp"

namespace tensor::topology {

// Linux starts no program with a variable over 128 KiB, counting "TF_CONFIG=" and a final NUL.
inline constexpr std::size_t max_tf_config_bytes = 128 * 1024 - 11;

// The TF_CONFIG of `self`. It lists every task of the jobs in `listed`; if its own job is not
// among them, that job is sparse and holds `self` alone.
[[nodiscard]] std::string tf_config(const Addressing& addressing, const JobSizes& listed,
                                    const TaskId& self);

}  // namespace tensor::topology
