#include "worker/collectives.hpp"

#include <set>

#include "domain/topology/names.hpp"
#include "lib/support/input_error.hpp"
#include "lib/support/text.hpp"
#include "worker/wire.pb.h"

namespace tensor::worker {

std::string priming_request(proto::ServerDef server_def, const std::string& address,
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
  request.set_context_id(1);
  return request.SerializeAsString();
}

}  // namespace tensor::worker
