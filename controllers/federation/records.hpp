// Lays out what a site keeps in etcd: one record for the other operators, and one for CoreDNS for
// each ready task and for the gateway. These are pure functions.
#pragma once

#include "domain/topology/membership.hpp"
#include "domain/view/settings.hpp"
#include "lib/etcd/client.hpp"

namespace tensor::controllers {

inline constexpr std::size_t max_sites = 16;

// Holds the chart's federation values.
struct FederationSettings {
  std::vector<std::string> endpoints;
  etcd::Credentials credentials;
  std::string path_prefix = "/tensor-operator";
  std::string coredns_path = "/skydns";
  std::string domain;  // If this is empty, there are no DNS records.
  std::string site;
};

// Says what one cluster wants published.
struct Registration {
  std::string federation;
  std::string address;
  topology::Membership membership;
};

// Holds what the federation controller has found for one cluster in one federation.
struct Findings {
  std::string uid;
  std::string federation;
  std::optional<std::string> address;  // Where other sites reach the gateway, once looked for.
  std::optional<Problem> problem = Problem{reason::reconciling, "registering in etcd"};
  std::optional<std::vector<topology::Site>> others;  // Absent until etcd has been read.
  std::optional<std::vector<api::SiteStatus>> links;  // Absent until the gateway has been read.
  bool operator==(const Findings&) const = default;
};

// Returns whether a cluster takes part in a federation now, for which it needs its gateway.
[[nodiscard]] inline bool is_site(const api::Cluster& cluster) {
  return cluster.spec.federation && cluster.runs_gateway();
}

using Records = std::map<std::string, std::string>;

// These return the prefixes of a federation's keys in etcd, which end in a slash.
[[nodiscard]] std::string sites_folder(const FederationSettings& settings,
                                       const std::string& federation);
[[nodiscard]] std::string dns_folder(const FederationSettings& settings,
                                     const std::string& federation);

[[nodiscard]] std::string site_record(const Registration& registration);
[[nodiscard]] Records dns_records(const FederationSettings& settings,
                                  const Registration& registration);

struct SitesFound {
  std::vector<topology::Site> others;
  std::vector<std::string> warnings;  // Each tells of a record that was passed over.
};
[[nodiscard]] SitesFound read_sites(const etcd::Entries& entries, const std::string& folder,
                                    const std::string& own_site);

struct Changes {
  std::vector<etcd::Write> writes;
  std::string taken;  // If this key is another cluster's, there are no writes.
};
// Returns the writes that turn the owner's entries into the wanted ones, under this lease.
[[nodiscard]] Changes changes_for(const Records& wanted, const etcd::Entries& found,
                                  const std::string& owner_uid, std::int64_t lease);

}  // namespace tensor::controllers
