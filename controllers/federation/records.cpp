#include "controllers/federation/records.hpp"

#include <algorithm>
#include <ranges>

#include <re2/re2.h>

#include "lib/support/json.hpp"
#include "lib/support/text.hpp"

namespace tensor::controllers {
namespace {

constexpr int dns_ttl_seconds = 5;

std::string folder_of(const std::vector<std::string>& parts) {
  return "/" + join(split(join(parts, "/"), '/'), "/") + "/";
}

struct HostPort {
  std::string host;
  int port = 0;
};

std::optional<HostPort> parse_address(const std::string& address) {
  static const RE2 form(R"((?:([A-Za-z0-9.-]{1,253})|\[([0-9A-Fa-f:.]{2,45})\]):(\d{1,5}))");
  std::string name;
  std::string ip;
  int port = 0;
  if (!RE2::FullMatch(address, form, &name, &ip, &port) || port < 1 || port > 65535) {
    return std::nullopt;
  }
  return HostPort{name + ip, port};
}

// Returns what is wrong with a site's record, or "" if nothing is.
std::string fault_of(const topology::Site& site) {
  static const RE2 label("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?");
  static const RE2 uid("[-a-z0-9]{8,64}");
  if (!RE2::FullMatch(site.name, label)) return "its key does not end in a site's name";
  if (!RE2::FullMatch(site.uid, uid)) return "it is not JSON with a cluster's `uid`";
  return parse_address(site.address) ? "" : "its `address` is not HOST:PORT";
}

}  // namespace

std::string sites_folder(const FederationSettings& settings, const std::string& federation) {
  return folder_of({settings.path_prefix, "federations", federation});
}

std::string dns_folder(const FederationSettings& settings, const std::string& federation) {
  auto labels = split(lower_case(settings.domain), '.');
  std::ranges::reverse(labels);
  return folder_of({settings.coredns_path, join(labels, "/"), federation, settings.site});
}

std::string site_record(const Registration& registration) {
  const auto& membership = registration.membership;
  return dump({{"uid", membership.uid},
               {"address", registration.address},
               {"cluster", membership.cluster},
               {"namespace", membership.ns}});
}

Records dns_records(const FederationSettings& settings, const Registration& registration) {
  const auto folder = dns_folder(settings, registration.federation);
  const auto& membership = registration.membership;
  Records records;
  const auto add = [&](const std::string& label, const HostPort& target) {
    records[folder + label] = dump({{"host", target.host},
                                    {"port", target.port},
                                    {"ttl", dns_ttl_seconds},
                                    {"uid", membership.uid}});
  };
  if (const auto gateway = parse_address(registration.address)) add("gateway", *gateway);
  for (const auto& [name, job] : membership.jobs) {
    for (const auto& task : job.tasks) {
      if (task.state != topology::TaskState::Ready) continue;
      add(topology::hostname({name, task.index}), {task.ip, membership.port_of(name)});
    }
  }
  return records;
}

SitesFound read_sites(const etcd::Entries& entries, const std::string& folder,
                      const std::string& own_site) {
  SitesFound found;
  for (const auto& [key, entry] : entries) {
    const auto json = parse_json(entry.value);
    topology::Site site{key.substr(folder.size()), text_at(json, {"uid"}),
                        text_at(json, {"address"})};
    if (site.name == own_site) continue;
    auto fault = fault_of(site);
    if (fault.empty() && found.others.size() + 1 >= max_sites) {
      fault = "a federation has at most " + std::to_string(max_sites) + " sites";
    }
    if (fault.empty()) {
      found.others.push_back(std::move(site));
    } else if (found.warnings.size() < max_sites) {
      found.warnings.push_back("passing over the record " + head(key, 200) + " in etcd: " + fault);
    }
  }
  return found;
}

Changes changes_for(const Records& wanted, const etcd::Entries& found, const std::string& owner_uid,
                    std::int64_t lease) {
  Changes changes;
  for (const auto& [key, entry] : found) {
    const auto want = wanted.find(key);
    if (want != wanted.end() && want->second == entry.value && entry.lease == lease) continue;
    const auto owner = text_at(parse_json(entry.value), {"uid"});
    if (want == wanted.end()) {
      if (owner == owner_uid) changes.writes.push_back({key, std::nullopt, entry.revision});
    } else if (owner != owner_uid && entry.lease != 0) {
      // Without a lease, a record is no running operator's, and would never go by itself.
      return {.taken = key};
    } else {
      changes.writes.push_back({key, want->second, entry.revision});
    }
  }
  for (const auto& [key, value] : wanted) {
    if (!found.contains(key)) changes.writes.push_back({key, value, 0});
  }
  return changes;
}

}  // namespace tensor::controllers
