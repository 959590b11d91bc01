// Prepares a worker for collective ops in a cluster that grows. TensorFlow reaches a collective's
// peers by the addresses of the first context that it was given, and crashes on any other peer. So
// the worker makes that first context itself, with every task that the cluster can ever have.
#pragma once

#include "domain/topology/server_def.pb.h"

namespace tensor::worker {

// Returns the serialised CreateContextRequest. `address` is this task's. Throws InputError.
[[nodiscard]] std::string priming_request(proto::ServerDef server_def, const std::string& address,
                                          const std::string& job_list);

}  // namespace tensor::worker
