#include "worker/settings.hpp"

#include <algorithm>
#include <set>

#include <google/protobuf/util/json_util.h>

#include "domain/topology/names.hpp"
#include "domain/topology/server_def.pb.h"
#include "domain/topology/site_endpoint.hpp"
#include "lib/support/input_error.hpp"
#include "lib/support/text.hpp"
#include "worker/wire.pb.h"

namespace tensor::worker {
namespace {

using proto::ServerDef;

// TensorFlow's handlers block a thread of the boot pool for as long as their op runs. Without
// spare ones, a long op would hold up pings, membership changes and the ops that it waits for.
constexpr int spare_handler_threads = 15;
constexpr std::uint64_t priming_context_id = 1;
constexpr int default_cache_mib = 256;
// Workers with up to this many threads compute the same bits. More parts would slow small ones.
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

std::string priming_request(ServerDef server_def, const std::string& address,
                            const std::string& job_list) {
  const auto host = topology::hostname({server_def.job_name(), server_def.task_index()});
  if (!address.starts_with(host + ".")) {
    throw InputError("TENSOR_JOBS needs this task's address to start with \"" + host +
                     ".\", as its peers' follow from it, but it is \"" + address + "\"");
  }
  const auto domain = address.substr(host.size());
  std::set<std::string> jobs = {server_def.job_name()};
  for (const auto& name : split(job_list, ',')) jobs.insert(name);
  server_def.clear_cluster();
  for (const auto& name : jobs) {
    auto& job = *server_def.mutable_cluster()->add_job();
    job.set_name(name);
    for (int index = 0; index < topology::max_tasks; ++index) {
      (*job.mutable_tasks())[index] = topology::hostname({name, index}) + domain;
    }
  }
  // Every task must name the same leader, whatever the order of the jobs.
  const auto leader = jobs.contains("worker") ? "worker" : *jobs.begin();
  ServerDefSuffix suffix;
  auto& config = *suffix.mutable_default_session_config();
  config.mutable_experimental()->set_collective_group_leader("/job:" + leader +
                                                             "/replica:0/task:0");
  config.set_inter_op_parallelism_threads(1);  // This context runs nothing.
  CreateContextRequest request;
  request.set_server_def(server_def.SerializeAsString() + suffix.SerializeAsString());
  request.set_context_id(priming_context_id);
  return request.SerializeAsString();
}

}  // namespace

Route TlsSettings::route_to(const std::string& target) const {
  const auto endpoint = topology::parse_site_endpoint(target.substr(target.rfind('/') + 1));
  if (!endpoint) return {target};
  if (endpoint->site_id == site_id) return {"dns:///" + host_port(endpoint->ip, endpoint->port)};
  return {"dns:///" + gateway, endpoint->server_name()};
}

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
  const int asked = read_int(environment, "TF_NUM_INTRAOP_THREADS").value_or(0);
  const int threads = std::min(asked > 0 ? asked : cpus, most_kernel_parts);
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
