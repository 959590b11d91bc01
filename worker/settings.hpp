// Turns the TENSOR_* variables that the operator sets on a Native pod into what the worker's
// TensorFlow server needs. It does no I/O.
#pragma once

#include <functional>
#include <optional>
#include <string>

namespace tensor::worker {

using Environment = std::function<std::optional<std::string>(const std::string& name)>;

struct Route {
  std::string target;       // This is in gRPC's form.
  std::string server_name;  // If set, the target is our gateway, and this is whom it should dial.
  bool operator==(const Route&) const = default;
};

struct TlsSettings {
  std::string folder;
  std::string site_id;
  std::string gateway;

  // Returns how to reach a gRPC target, which may be at any site of a federation.
  [[nodiscard]] Route route_to(const std::string& target) const;
};

struct Settings {
  std::string task;  // This has the form /job:worker/task:0.
  int port = 0;
  int inter_op_threads = 0;
  int intra_op_threads = 0;
  int kernel_parts = 0;              // Kernels cut their work as if for this many threads.
  bool allows_tf32 = false;          // This has a GPU round the factors of products to 11 bits.
  bool has_own_determinism = false;  // The user has set TensorFlow's own switch, either way.
  std::string server_def;            // This is a serialised ServerDef.
  // This serialised CreateContextRequest names every task that the cluster can ever have.
  // TensorFlow reaches the peers of a collective by the addresses of the first context that it was
  // given, and crashes on a peer that is not among them. Empty without TENSOR_JOBS.
  std::string priming_request;
  std::optional<std::string> plugin_folder;
  std::size_t block_cache_bytes = 0;
  std::optional<TlsSettings> tls;
};

// Throws InputError, which names the variable at fault.
[[nodiscard]] Settings read_settings(const Environment& environment, int available_cpus);

}  // namespace tensor::worker
