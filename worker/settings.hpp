// Turns the TENSOR_* variables that the operator sets on a Native pod into what the worker's
// TensorFlow server needs. It does no I/O.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "worker/routing.hpp"

namespace tensor::worker {

using Environment = std::function<std::optional<std::string>(const std::string& name)>;

struct Settings {
  std::string task;  // This has the form /job:worker/task:0.
  int port = 0;
  int inter_op_threads = 0;
  int intra_op_threads = 0;
  int kernel_parts = 0;              // Kernels cut their work as if for this many threads.
  bool allows_tf32 = false;          // A GPU may round the factors of products to 11 bits.
  bool has_own_determinism = false;  // The user has set TensorFlow's own switch, either way.
  std::string server_def;            // This is a serialised ServerDef.
  // The request that prepares collectives, if TENSOR_JOBS is set. See collectives.hpp.
  std::string priming_request;
  std::optional<std::string> plugin_folder;
  std::size_t block_cache_bytes = 0;
  std::optional<TlsSettings> tls;
};

// Throws InputError, which names the variable at fault.
[[nodiscard]] Settings read_settings(const Environment& environment, int available_cpus);

}  // namespace tensor::worker
