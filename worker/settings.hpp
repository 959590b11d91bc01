#pragma once

#include <functional>
#include <optional>
#include <string>

namespace tensor::worker {

using Environment = std::function<std::optional<std::string>(const std::string& name)>;

struct Settings {
  std::string task;  // Such as /job:worker/task:0.
  int port = 0;
  int inter_op_threads = 0;
  int intra_op_threads = 0;
  std::string server_def;  // Serialised.
  // A serialised CreateContextRequest that names every task that the cluster can ever have.
  // TensorFlow reaches the peers of a collective by the addresses of the first context that it was
  // given, and crashes on a peer that is not among them. Empty without TENSOR_JOBS.
  std::string priming_request;
  std::optional<std::string> plugin_folder;
};

// Throws InputError, which names the variable at fault.
[[nodiscard]] Settings read_settings(const Environment& environment, int available_cpus);

}  // namespace tensor::worker
