#include "worker/settings.hpp"

#include <algorithm>

#include <google/protobuf/util/json_util.h>

#include "domain/topology/names.hpp"
#include "domain/topology/server_def.pb.h"
#include "lib/support/input_error.hpp"
#include "lib/support/text.hpp"
#include "worker/collectives.hpp"
#include "worker/wire.pb.h"

namespace tensor::worker {
namespace {

using proto::ServerDef;

// The server's own pool has this many threads beyond the CPUs. A handler blocks one while its op
// runs, so a long op would otherwise hold up pings, changes of cluster and the ops it waits for.
constexpr int spare_handler_threads = 15;
constexpr int default_cache_mib = 256;
// Kernels cut their work into this many parts, so workers of up to this many threads round alike.
constexpr int default_kernel_parts = 16;
constexpr int most_kernel_parts = 1024;

std::optional<int> read_int(const Environment& environment, const std::string& name) {
  const auto text = environment(name);
  if (!text) return std::nullopt;
  const auto number = parse_integer(*text);
  if (!number || !std::in_range<int>(*number)) {
    throw InputError(name + " must be a whole number, not \"" + *text + "\"");
  }
  return static_cast<int>(*number);
}

ServerDef parse_server_def(const std::optional<std::string>& json) {
  if (!json) throw InputError("TENSOR_SERVER_DEF is not set");
  ServerDef server_def;
  if (const auto status = google::protobuf::util::JsonStringToMessage(*json, &server_def);
      !status.ok()) {
    throw InputError("TENSOR_SERVER_DEF is not a ServerDef in JSON: " +
                     std::string(status.message()));
  }
  if (server_def.protocol().empty()) server_def.set_protocol("grpc");
  return server_def;
}

std::string own_address(const ServerDef& server_def, const std::string& task) {
  for (const auto& job : server_def.cluster().job()) {
    if (job.name() == server_def.job_name() && job.tasks().contains(server_def.task_index())) {
      return job.tasks().at(server_def.task_index());
    }
  }
  throw InputError("TENSOR_SERVER_DEF: `cluster` has no address for " + task);
}

int port_of(const ServerDef& server_def, const std::string& address) {
  const auto port = server_def.port() != 0
                        ? server_def.port()
                        : parse_integer(std::string_view(address).substr(address.rfind(':') + 1));
  if (!port || *port < 1 || *port > 65535) {
    throw InputError("TENSOR_SERVER_DEF: \"" + address + "\" needs a port from 1 to 65535");
  }
  return static_cast<int>(*port);
}

}  // namespace

Settings read_settings(const Environment& environment, int available_cpus) {
  auto server_def = parse_server_def(environment("TENSOR_SERVER_DEF"));
  Settings settings;
  if (const auto folder = environment("TENSOR_TLS_DIR")) {
    settings.tls = {*folder, environment("TENSOR_SITE_ID").value_or(""),
                    environment("TENSOR_GATEWAY").value_or("")};
  }
  if (server_def.protocol() == topology::tls_protocol) {
    if (!settings.tls) throw InputError("TENSOR_SERVER_DEF asks for TLS, so set TENSOR_TLS_DIR");
    server_def.set_protocol("grpc");
  }
  settings.task =
      "/job:" + server_def.job_name() + "/task:" + std::to_string(server_def.task_index());
  const auto address = own_address(server_def, settings.task);
  settings.port = port_of(server_def, address);

  int cpus = available_cpus;
  if (const int limit = read_int(environment, "TENSOR_CPU_LIMIT_MILLICORES").value_or(0);
      limit > 0) {
    cpus = std::min(cpus, (limit - 1) / 1000 + 1);
  }
  settings.inter_op_threads = read_int(environment, "TF_NUM_INTEROP_THREADS").value_or(cpus);
  const int requested = read_int(environment, "TF_NUM_INTRAOP_THREADS").value_or(0);
  const int threads = std::min(requested > 0 ? requested : cpus, most_kernel_parts);
  settings.kernel_parts = read_int(environment, "TENSOR_KERNEL_PARTS")
                              .value_or(std::max(threads, default_kernel_parts));
  if (settings.kernel_parts < 1 || settings.kernel_parts > most_kernel_parts) {
    throw InputError("TENSOR_KERNEL_PARTS must be from 1 to " + std::to_string(most_kernel_parts));
  }
  settings.intra_op_threads = std::min(threads, settings.kernel_parts);
  settings.allows_tf32 = read_int(environment, "TENSOR_TF32").value_or(0) != 0;
  settings.has_own_determinism = environment("TF_DETERMINISTIC_OPS").has_value();

  ServerDefSuffix suffix;
  suffix.mutable_default_session_config()->set_inter_op_parallelism_threads(cpus +
                                                                            spare_handler_threads);
  settings.server_def = server_def.SerializeAsString() + suffix.SerializeAsString();
  if (const auto jobs = environment("TENSOR_JOBS")) {
    settings.priming_request = priming_request(server_def, address, *jobs);
  }
  const int cache_mib = read_int(environment, "TENSOR_BLOCK_CACHE_MIB").value_or(default_cache_mib);
  if (cache_mib < 0) throw InputError("TENSOR_BLOCK_CACHE_MIB must not be negative");
  settings.block_cache_bytes = static_cast<std::size_t>(cache_mib) << 20U;
  settings.plugin_folder = environment("TENSOR_PLUGIN_DIR");
  return settings;
}

}  // namespace tensor::worker
