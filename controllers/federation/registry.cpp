#include "controllers/federation/registry.hpp"

#include "lib/support/input_error.hpp"
#include "lib/support/sleep.hpp"
#include "lib/support/text.hpp"

namespace tensor::controllers {
namespace {

// The lease is never revoked, so that the records outlast a restart of the operator.
constexpr Seconds lease_lifetime{15};
constexpr Seconds interval{2};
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

Registry::Outcome Registry::publish(const kube::Key& cluster, Registration registration) {
  if (settings_.endpoints.empty()) {
    return {SitesFound(), Problem{reason::federation_off,
                                  "the operator was installed without federation.endpoints"}};
  }
  const std::lock_guard lock(mutex_);
  if (!thread_.joinable()) thread_ = std::jthread([this](const auto& stop) { run(stop); });
  auto& entry = entries_[cluster];
  if (entry.wanted && entry.wanted->federation != registration.federation) entry.outcome = {};
  entry.wanted = std::make_shared<Registration>(std::move(registration));
  return entry.outcome;
}

void Registry::withdraw(const kube::Key& cluster) {
  const std::lock_guard lock(mutex_);
  entries_.erase(cluster);
}

void Registry::run(const std::stop_token& stop) {
  do {
    std::unique_lock lock(mutex_);
    auto entries = entries_;
    lock.unlock();
    try {
      remove_withdrawn(entries);
      for (auto& [cluster, entry] : entries) {
        if (stop.stop_requested()) return;
        renew_lease();
        entry.outcome = sync(cluster, *entry.wanted);
      }
    } catch (const std::exception& error) {
      for (auto& [cluster, entry] : entries) {
        entry.outcome.problem = {reason::etcd_unreachable,
                                 "known sites stay in use, but no new one can join, as etcd cannot "
                                 "be reached: " +
                                     head(error.what(), 1000)};
      }
    }
    lock.lock();
    for (auto& [cluster, entry] : entries) {
      const auto now = entries_.find(cluster);
      if (now == entries_.end() || now->second.wanted->federation != entry.wanted->federation) {
        continue;
      }
      now->second.outcome = std::move(entry.outcome);
    }
  } while (sleep_for(interval, stop));
}

void Registry::renew_lease() {
  if (Monotonic::now() - renewed_ < interval) return;
  if (lease_ == 0 || !etcd_.keep_alive(lease_)) {
    lease_ = etcd_.grant_lease(lease_lifetime);
    for (auto& [cluster, published] : published_) published.dns_due = {};
  }
  renewed_ = Monotonic::now();
}

void Registry::remove_withdrawn(const std::map<kube::Key, Entry>& entries) {
  std::erase_if(published_, [&](const auto& each) {
    const auto& [cluster, published] = each;
    const auto found = entries.find(cluster);
    if (found != entries.end() && found->second.wanted->federation == published.federation &&
        found->second.wanted->membership.uid == published.uid) {
      return false;
    }
    const auto empty = [&](const std::string& folder) {
      return etcd_.write(changes_for({}, etcd_.list(folder), published.uid, 0).writes, 0);
    };
    return (settings_.domain.empty() || empty(dns_folder(settings_, published.federation))) &&
           empty(sites_folder(settings_, published.federation));
  });
}

// A write that loses a race is simply made again in the next round.
Registry::Outcome Registry::sync(const kube::Key& cluster, const Registration& registration) {
  const auto& uid = registration.membership.uid;
  auto& published = published_.try_emplace(cluster, registration.federation, uid).first->second;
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
