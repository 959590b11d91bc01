#include "gateway/relay/routing_table.hpp"

#include <algorithm>

#include "domain/topology/site_endpoint.hpp"
#include "lib/support/json.hpp"
#include "lib/support/text.hpp"
#include "lib/support/version.hpp"

namespace tensor::gateway {
namespace {

using topology::Membership;
using topology::SiteEndpoint;

bool has_ps(const Membership& membership) {
  const auto found = membership.jobs.find(topology::ps_job);
  return found != membership.jobs.end() &&
         (found->second.replicas > 0 || !found->second.tasks.empty());
}

int count_ready(const Membership& membership) {
  std::int64_t ready = 0;
  for (const auto& [name, job] : membership.jobs) {
    ready += std::ranges::count(job.tasks, topology::TaskState::Ready, &topology::Member::state);
  }
  return static_cast<int>(ready);
}

Json row_of(const topology::Member& task, const std::string& address, const std::string& endpoint) {
  return {{"index", task.index},
          {"address", address},
          {"endpoint", endpoint},
          {"state", topology::to_string(task.state)},
          {"incarnation", task.incarnation}};
}

}  // namespace

RoutingTable::RoutingTable(Membership membership, std::vector<Peer> peers, std::int64_t changes,
                           std::string pod_ip)
    : membership_(std::move(membership)),
      joined_(membership_),
      peers_(std::move(peers)),
      pod_ip_(std::move(pod_ip)) {
  joined_.generation += changes;
  std::ranges::sort(peers_, {}, &Peer::slot);
  const auto with_ps = std::ranges::find_if(
      peers_, [](const Peer& peer) { return peer.membership && has_ps(*peer.membership); });
  if (!has_ps(membership_) && with_ps != peers_.end()) site_with_ps_ = with_ps->site.name;

  auto jobs = Json::object();
  add_own(jobs);
  for (const auto& peer : peers_) add_peer(peer, jobs);
  for (const auto& [name, job] : joined_.jobs) {
    jobs[name].update(
        {{"runtime", job.runtime}, {"replicas", job.replicas}, {"volumes", job.volumes}});
    jobs[name].emplace("tasks", Json::array());
    if (!job.notes.empty()) jobs[name]["notes"] = topology::notes_json(job.notes);
  }
  Json document{{"version", release_version()},     {"cluster", membership_.cluster},
                {"namespace", membership_.ns},      {"uid", membership_.uid},
                {"generation", joined_.generation}, {"jobs", std::move(jobs)}};
  if (membership_.suspended) document["suspended"] = true;
  if (membership_.federation) document["sites"] = api::sites_json(sites());
  document_ = dump(document);
}

void RoutingTable::add_own(Json& jobs) {
  for (const auto& [name, job] : membership_.jobs) {
    const int port = membership_.port_of(name);
    for (const auto& task : job.tasks) {
      const auto address = membership_.address({name, task.index});
      const Destination destination{
          {{name, task.index}, task.incarnation}, task.ip, port, "", lower_case(address)};
      const auto shown = task.ip.empty() ? "" : endpoint(task.ip, port);
      targets_[destination.target] = destination;
      if (!task.ip.empty()) {
        targets_[lower_case(shown)] = targets_[lower_case(host_port(task.ip, port))] = destination;
      }
      jobs[name]["tasks"].push_back(row_of(task, address, shown));
    }
  }
}

void RoutingTable::add_peer(const Peer& peer, Json& jobs) {
  if (!peer.membership) return;
  for (const auto& [name, job] : peer.membership->jobs) {
    if (!index_of(peer, {name, 0})) continue;
    auto& members = joined_.jobs[name];
    if (name == topology::ps_job) {
      members.replicas = job.replicas;
      members.volumes = job.volumes;
    }
    topology::keep_shared(members.volumes, job.volumes);
    for (auto task : job.tasks) {
      if (task.ip.empty()) continue;
      task.index = index_of(peer, {name, task.index}).value_or(0);
      // A lost site's `ps` stays listed as starting, so that clients keep their variables on it.
      if (!peer.connected()) task.state = topology::TaskState::Starting;
      const SiteEndpoint there{topology::site_id(peer.site.uid), task.ip,
                               peer.membership->port_of(name)};
      const auto target = there.text();
      if (peer.connected()) {
        targets_[target] = {{{name, task.index}, task.incarnation},
                            peer.ip,
                            peer.port,
                            there.server_name(),
                            target};
      }
      auto row = row_of(task, target, target);
      row["site"] = peer.site.name;
      jobs[name]["tasks"].push_back(std::move(row));
      members.tasks.push_back(std::move(task));
    }
  }
}

std::optional<int> RoutingTable::index_of(const Peer& peer, const topology::TaskId& task) const {
  for (const auto* site : {&membership_, peer.membership ? &*peer.membership : &membership_}) {
    const auto job = site->jobs.find(task.job);
    if (job != site->jobs.end() && job->second.runtime != "Native") return std::nullopt;
  }
  if (task.job == topology::ps_job) {
    return peer.site.name == site_with_ps_ ? std::optional(task.index) : std::nullopt;
  }
  if (!peer.connected()) return std::nullopt;
  return peer.slot * topology::max_tasks + task.index;
}

std::optional<Destination> RoutingTable::find(const std::string& target) const {
  const auto name = lower_case(target);
  if (const auto found = targets_.find(name); found != targets_.end()) return found->second;
  // The rest may be ports that gateways lease to clients. Each site checks its own.
  const auto there = topology::parse_site_endpoint(name);
  if (!there || !membership_.federation) return std::nullopt;
  if (there->site_id == topology::site_id(membership_.uid)) {
    if (there->ip != pod_ip_) return std::nullopt;
    return Destination{{}, pod_ip_, there->port, "", name};
  }
  for (const auto& peer : peers_) {
    if (peer.connected() && there->site_id == topology::site_id(peer.site.uid)) {
      return Destination{{}, peer.ip, peer.port, there->server_name(), name};
    }
  }
  return std::nullopt;
}

bool RoutingTable::still_has(const Destination& destination) const {
  return find(destination.target) == destination;
}

std::vector<Destination> RoutingTable::native_tasks() const {
  std::vector<Destination> tasks;
  for (const auto& [target, destination] : targets_) {
    if (target == destination.target &&
        joined_.jobs.at(destination.task.id.job).runtime == "Native") {
      tasks.push_back(destination);
    }
  }
  return tasks;
}

std::string RoutingTable::endpoint(const std::string& ip, int port) const {
  if (!membership_.federation) return host_port(ip, port);
  return SiteEndpoint{topology::site_id(membership_.uid), ip, port}.text();
}

std::vector<api::SiteStatus> RoutingTable::sites() const {
  if (!membership_.federation) return {};
  std::vector<api::SiteStatus> sites{
      {membership_.federation->site, "", true, count_ready(membership_)}};
  for (const auto& peer : peers_) {
    sites.push_back({peer.site.name, peer.site.address, peer.connected(),
                     peer.connected() ? count_ready(*peer.membership) : 0, peer.problem});
  }
  return sites;
}

}  // namespace tensor::gateway
