// The `serverdef` command prints a task's ServerDef.

#include <fmt/format.h>

#include "cli/cluster/session.hpp"
#include "cli/manifest/manifest.hpp"
#include "cli/output.hpp"
#include "domain/topology/server_def.hpp"
#include "lib/support/text.hpp"

namespace tensor::cli {
namespace {

// Returns how tasks are addressed. The DNS domain is the operator's, as the membership shows it.
topology::Addressing addressing_of(Session& session, const api::Cluster& cluster) {
  const auto& [ns, name] = session.key;
  const auto map =
      session.client.find(kube::config_maps.path({ns, topology::membership_name(name)}));
  const auto membership =
      topology::parse_membership(text_at(map, {"data", topology::membership_key}));
  if (!membership || membership->uid != cluster.meta.uid) {
    throw InputError(name + " has no membership yet; is the operator running?");
  }
  auto addressing = Settings().addressing(cluster);
  const auto without_domain = addressing.pattern().rfind(':');
  const auto host = membership->address_pattern.substr(0, membership->address_pattern.rfind(':'));
  if (host.size() > without_domain) addressing.domain = host.substr(without_domain + 1);
  return addressing;
}

}  // namespace

void serverdef(const Options& options) {
  using topology::ServerDefFormat;
  const auto [job_name, index] = parse_task(options.job);
  if (!index) throw InputError("name a task as JOB/INDEX, such as " + job_name + "/0");
  const auto format = options.output == "binary" ? ServerDefFormat::Binary
                      : options.output == "text" ? ServerDefFormat::Text
                                                 : ServerDefFormat::Json;
  if (format == ServerDefFormat::Binary && is_terminal()) {
    throw InputError("-o binary is not for a terminal; redirect it to a file");
  }
  Session session(options);
  const auto seen = session.observe();
  const auto& job = choose_job(seen.cluster(), job_name);
  const auto sizes = seen.view.sizes();
  if (const int size = sizes.at(job.name); index >= size) {
    throw InputError(
        fmt::format("there is no task {}: the job has {}", options.job, counted(size, "task")));
  }
  std::vector<topology::TaskId> peers;
  for (const auto& [name, size] : sizes) {
    for (int each = 0; options.full && each < size; ++each) peers.push_back({name, each});
  }
  print(server_def(addressing_of(session, seen.cluster()), {job.name, *index}, peers, format));
  if (format == ServerDefFormat::Json) print("\n");
}

}  // namespace tensor::cli
