#include "gateway/relay/routing_table.hpp"

#include "lib/support/json.hpp"
#include "lib/support/text.hpp"

namespace tensor::gateway {

RoutingTable::RoutingTable(topology::Membership membership) : membership_(std::move(membership)) {
  auto jobs = Json::object();
  for (const auto& [name, job] : membership_.jobs) {
    auto tasks = Json::array();
    for (const auto& task : job.tasks) {
      const Destination destination{{{name, task.index}, task.incarnation}, task.ip};
      const auto address = membership_.address(destination.task.id);
      const auto endpoint = task.ip.empty() ? "" : host_port(task.ip, membership_.port_of(name));
      targets_[lower_case(address)] = destination;
      if (!endpoint.empty()) targets_[lower_case(endpoint)] = destination;
      tasks.push_back({{"index", task.index},
                       {"address", address},
                       {"endpoint", endpoint},
                       {"state", topology::to_string(task.state)},
                       {"incarnation", task.incarnation}});
    }
    jobs[name] = {
        {"runtime", job.runtime}, {"replicas", job.replicas}, {"tasks", std::move(tasks)}};
  }
  document_ = dump({{"cluster", membership_.cluster},
                    {"namespace", membership_.ns},
                    {"uid", membership_.uid},
                    {"generation", membership_.generation},
                    {"jobs", std::move(jobs)}});
}

std::optional<Destination> RoutingTable::find(const std::string& target) const {
  const auto found = targets_.find(lower_case(target));
  if (found == targets_.end()) return std::nullopt;
  return found->second;
}

bool RoutingTable::still_has(const Destination& destination) const {
  return find(membership_.address(destination.task.id)) == destination;
}

}  // namespace tensor::gateway
