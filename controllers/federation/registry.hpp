// Registry keeps federated clusters' records in etcd under one lease, and reads the other sites'.
// Its calls wait for etcd, and it is not thread-safe. The federation controller owns it.
#pragma once

#include "controllers/federation/records.hpp"

namespace tensor::controllers {

class Registry {
 public:
  static constexpr Seconds interval{2};  // Call publish() this often, as it also renews the lease.

  struct Outcome {
    std::optional<SitesFound> sites;  // This is absent if etcd could not be read.
    std::optional<Problem> problem;
  };

  // Throws InputError if the settings are incomplete.
  explicit Registry(FederationSettings settings);

  [[nodiscard]] const FederationSettings& settings() const { return settings_; }

  // Brings a cluster's records up to date, and reads those of the other sites.
  Outcome publish(const Registration& registration);
  // Removes a cluster's records, if it has any. Returns false if that must be tried again.
  bool withdraw(const kube::Key& cluster);

 private:
  struct Published {
    std::string federation;
    std::string uid;
    Records dns;
    Monotonic::time_point dns_due;
  };

  std::optional<Problem> attempt(const std::function<void()>& calls);
  void renew_lease();
  bool remove(const Published& published);
  Outcome sync(const Registration& registration);

  FederationSettings settings_;
  etcd::Client etcd_;
  std::int64_t lease_ = 0;
  Monotonic::time_point renewed_;
  std::map<kube::Key, Published> published_;
  Problem failure_;
  Monotonic::time_point retry_at_;
};

}  // namespace tensor::controllers
