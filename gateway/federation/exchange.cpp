#include "gateway/federation/exchange.hpp"

#include <algorithm>

#include "lib/support/input_error.hpp"
#include "lib/support/json.hpp"

namespace tensor::gateway {
namespace {

std::string version_of(const topology::Membership& membership) {
  return membership.uid + "/" + std::to_string(membership.generation);
}

bool has_valid_indices(const topology::Membership& membership) {
  return std::ranges::all_of(membership.jobs, [](const auto& job) {
    return std::ranges::all_of(job.second.tasks, [](const topology::Member& task) {
      return task.index >= 0 && task.index < topology::max_tasks;
    });
  });
}

}  // namespace

std::string site_report(const Peer& peer, const RoutingTable& table, const Load& load) {
  Json report{{"federation", table.membership().federation.value_or(topology::Federation()).name},
              {"pending", Json::object()},
              {"released", Json::array()}};
  if (!peer.membership) return dump(report);
  report["seen"] = version_of(*peer.membership);
  for (const auto& [name, job] : peer.membership->jobs) {
    if (table.index_of(peer, {name, 0}) && load.pending.contains(name)) {
      report["pending"][name] = std::min(load.pending.at(name), max_pending);
    }
    for (const auto& task : job.tasks) {
      if (task.state != topology::TaskState::Draining) continue;
      const auto index = table.index_of(peer, {name, task.index});
      if (!index || load.released.contains({{name, *index}, task.incarnation})) {
        report["released"].push_back(Json::array({name, task.index, task.incarnation}));
      }
    }
  }
  return dump(report);
}

std::string site_response(const std::string& site, std::string_view report,
                          const RoutingTable& table, bool reaches_it) {
  const auto json = parse_json(report);
  const auto& own = table.membership();
  if (!own.federation || own.federation->name != text_at(json, {"federation"})) {
    throw InputError("it is not in this federation");
  }
  if (own.federation->site == site) throw InputError("its address leads back to this site");
  Json response{{"reachesYou", reaches_it}};
  if (text_at(json, {"seen"}) != version_of(own)) {
    response["membership"] = topology::membership_json(own);
  }
  return dump(response);
}

void apply_site_response(Peer& peer, std::string_view response,
                         const topology::Federation& federation) {
  const auto json = parse_json(response);
  if (!at(json, {"reachesYou"}).is_boolean()) throw InputError("it is not a gateway");
  if (json.contains("membership") || !peer.membership) {
    auto membership = topology::parse_membership(text_at(json, {"membership"}));
    if (!membership || !has_valid_indices(*membership)) {
      throw InputError("its membership cannot be read");
    }
    if (membership->uid != peer.site.uid || !membership->federation ||
        membership->federation->name != federation.name) {
      throw InputError("it is the gateway of another cluster than the one that registered");
    }
    peer.membership = std::move(membership);
  }
  // A one-way link is of no use: that site's workers could reach neither `ps` nor a client here.
  peer.problem = flag_at(json, {"reachesYou"})
                     ? ""
                     : "its gateway cannot reach this one; that site's status says why";
}

Load local_share(Load load, const RoutingTable& table) {
  const auto& federation = table.membership().federation;
  if (!federation || !federation->overflow) return load;
  for (const auto& peer : table.peers()) {
    if (!peer.connected()) continue;
    const auto& theirs = peer.membership.value_or(topology::Membership());
    if (theirs.federation.value_or(*federation).overflow) continue;
    for (auto& [job, pending] : load.pending) {
      if (!theirs.jobs.contains(job)) continue;
      pending = std::max<std::int64_t>(0, pending - theirs.jobs.at(job).capacity);
    }
  }
  return load;
}

}  // namespace tensor::gateway
