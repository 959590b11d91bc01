// Builds a ServerDef, the message that tells a TensorFlow server which task it is. The pod builder
// and `kubectl tensor serverdef` call this pure function.
#pragma once

#include <string>
#include <vector>

#include "domain/topology/names.hpp"

namespace tensor::topology {

enum class ServerDefFormat { Json, Text, Binary };

// The result lists `self` and `peers`. A worker needs no peers, because each client
// sends it the cluster; that is why scaling restarts nobody.
[[nodiscard]] std::string server_def(const Addressing& addressing, const TaskId& self,
                                     const std::vector<TaskId>& peers = {},
                                     ServerDefFormat format = ServerDefFormat::Json);

}  // namespace tensor::topology
