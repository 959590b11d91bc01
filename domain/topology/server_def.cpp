#include "domain/topology/server_def.hpp"

#include <stdexcept>

#include <google/protobuf/text_format.h>
#include <google/protobuf/util/json_util.h>

#include "domain/topology/server_def.pb.h"

namespace tensor::topology {

std::string server_def(const Addressing& addressing, const TaskId& self,
                       const std::vector<TaskId>& peers, ServerDefFormat format) {
  // Protobuf builds its descriptors on first use, under a lock that TSan cannot see. It sees this.
  [[maybe_unused]] static const auto* const descriptor = proto::ServerDef::descriptor();
  std::map<std::string, proto::JobDef> jobs;
  const auto list = [&](const TaskId& task) {
    jobs[task.job].set_name(task.job);
    (*jobs[task.job].mutable_tasks())[task.index] = addressing.address(task);
  };
  list(self);
  for (const auto& peer : peers) list(peer);

  proto::ServerDef def;
  for (auto& [name, job] : jobs) *def.mutable_cluster()->add_job() = std::move(job);
  def.set_job_name(self.job);
  def.set_task_index(self.index);
  def.set_protocol(addressing.tls ? tls_protocol : "grpc");
  def.set_port(addressing.port_of(self.job));

  std::string encoded;
  google::protobuf::util::JsonPrintOptions options;
  options.always_print_fields_with_no_presence = true;  // Index 0 must show too.
  const bool done = format == ServerDefFormat::Binary ? def.SerializeToString(&encoded)
                    : format == ServerDefFormat::Text
                        ? google::protobuf::TextFormat::PrintToString(def, &encoded)
                        : google::protobuf::util::MessageToJsonString(def, &encoded, options).ok();
  if (!done) throw std::runtime_error("cannot encode the ServerDef of " + hostname(self));
  return encoded;
}

}  // namespace tensor::topology
