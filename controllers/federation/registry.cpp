#include "controllers/federation/registry.hpp"

#include "lib/support/input_error.hpp"
#include "lib/support/text.hpp"

namespace tensor::controllers {
namespace {

// The lease is never revoked, so that the records outlast a restart of the operator.
constexpr Seconds lease_lifetime{15};
// There may be thousands of DNS records, so unless ours change, they are seldom read back.
constexpr Seconds dns_interval{30};

std::vector<http::Url> endpoints_of(const FederationSettings& settings) {
  std::vector<http::Url> urls;
  for (const auto& text : settings.endpoints) {
    const auto url = http::parse_url(text);
    if (!url) throw InputError("--federation-endpoints: " + text + " is not an http or https URL");
    urls.push_back(*url);
  }
  if (!urls.empty() && settings.site.empty()) {
    throw InputError("--federation-endpoints needs --federation-site");
  }
  return urls;
}

Problem taken(const std::string& key) {
  return {reason::site_taken,
          "another cluster holds " + key +
              " in etcd; a federation has one cluster at each site, and each site and each"
              " tenant's domain need names of their own"};
}

}  // namespace

Registry::Registry(FederationSettings settings)
    : settings_(std::move(settings)), etcd_(endpoints_of(settings_), settings_.credentials) {}

Registry::Outcome Registry::publish(const Registration& registration) {
  if (settings_.endpoints.empty()) {
    return {SitesFound(), Problem{reason::federation_off,
                                  "the operator was installed without federation.endpoints"}};
  }
  Outcome outcome;
  if (auto failure = attempt([&] { outcome = sync(registration); })) outcome.problem = failure;
  return outcome;
}

bool Registry::withdraw(const kube::Key& cluster) {
  if (!published_.contains(cluster)) return true;
  attempt([&] {
    if (remove(published_.at(cluster))) published_.erase(cluster);
  });
  return !published_.contains(cluster);
}

// Makes some calls to etcd, and returns why they failed, if they did. A slow failure also stands
// for the next attempts, or every cluster would wait for its own timeouts, one after another.
std::optional<Problem> Registry::attempt(const std::function<void()>& calls) {
  const auto started = Monotonic::now();
  if (started < retry_at_) return failure_;
  try {
    calls();
    return std::nullopt;
  } catch (const std::exception& error) {
    if (Monotonic::now() - started > Seconds(1)) retry_at_ = Monotonic::now() + interval;
    failure_ = {reason::etcd_unreachable,
                "known sites stay in use, but no new one can join, as etcd cannot be reached: " +
                    head(error.what(), 1000)};
    return failure_;
  }
}

void Registry::renew_lease() {
  if (Monotonic::now() - renewed_ < interval) return;
  if (lease_ == 0 || !etcd_.keep_alive(lease_)) {
    lease_ = etcd_.grant_lease(lease_lifetime);
    for (auto& [cluster, published] : published_) published.dns_due = {};
  }
  renewed_ = Monotonic::now();
}

// Deletes a cluster's records. Returns false if a write lost a race.
bool Registry::remove(const Published& published) {
  const auto empty = [&](const std::string& folder) {
    return etcd_.write(changes_for({}, etcd_.list(folder), published.uid, 0).writes, 0);
  };
  return (settings_.domain.empty() || empty(dns_folder(settings_, published.federation))) &&
         empty(sites_folder(settings_, published.federation));
}

// Does the work of publish(). A write that loses a race is made again by the next call.
Registry::Outcome Registry::sync(const Registration& registration) {
  const auto& uid = registration.membership.uid;
  const kube::Key cluster{registration.membership.ns, registration.membership.cluster};
  auto& published = published_.try_emplace(cluster, registration.federation, uid).first->second;
  if (published.federation != registration.federation || published.uid != uid) {
    if (!remove(published)) return {.problem = Findings().problem};
    published = {registration.federation, uid};
  }
  renew_lease();
  const auto folder = sites_folder(settings_, registration.federation);
  const auto found = etcd_.list(folder);
  Records own;
  if (!registration.address.empty()) own[folder + settings_.site] = site_record(registration);
  const auto site = changes_for(own, found, uid, lease_);
  if (!site.taken.empty()) return {SitesFound(), taken(site.taken)};
  Outcome outcome{read_sites(found, folder, settings_.site)};
  if (!etcd_.write(site.writes, lease_) || settings_.domain.empty()) return outcome;

  auto wanted = own.empty() ? Records() : dns_records(settings_, registration);
  if (wanted == published.dns && Monotonic::now() < published.dns_due) return outcome;
  const auto dns =
      changes_for(wanted, etcd_.list(dns_folder(settings_, registration.federation)), uid, lease_);
  published.dns_due = {};
  if (!dns.taken.empty()) {
    outcome.problem = taken(dns.taken);
  } else if (etcd_.write(dns.writes, lease_)) {
    published.dns = std::move(wanted);
    published.dns_due = Monotonic::now() + dns_interval;
  }
  return outcome;
}

}  // namespace tensor::controllers
