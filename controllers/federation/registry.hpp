// Registry keeps federated clusters' records in etcd under one lease, and reads the other sites'.
// It does so on a thread of its own, so that no reconcile waits for etcd. It is thread-safe.
#pragma once

#include <mutex>
#include <thread>

#include "controllers/federation/records.hpp"
#include "domain/view/settings.hpp"

namespace tensor::controllers {

class Registry {
 public:
  struct Outcome {
    std::optional<SitesFound> sites;  // This stays as it was while etcd cannot be asked.
    std::optional<Problem> problem;
  };

  // Throws InputError if the settings are incomplete.
  explicit Registry(FederationSettings settings);

  [[nodiscard]] const FederationSettings& settings() const { return settings_; }

  // Asks for a cluster to be published, and returns how the last attempt went.
  Outcome publish(const kube::Key& cluster, Registration registration);
  void withdraw(const kube::Key& cluster);

 private:
  struct Entry {
    std::shared_ptr<const Registration> wanted;
    Outcome outcome;
  };
  // Only the thread uses this.
  struct Published {
    std::string federation;
    std::string uid;
    Records dns;
    Monotonic::time_point dns_due;
  };

  void run(const std::stop_token& stop);
  void renew_lease();
  void remove_withdrawn(const std::map<kube::Key, Entry>& entries);
  Outcome sync(const kube::Key& cluster, const Registration& registration);

  FederationSettings settings_;
  etcd::Client etcd_;
  std::int64_t lease_ = 0;
  Monotonic::time_point renewed_;
  std::map<kube::Key, Published> published_;
  std::mutex mutex_;
  std::map<kube::Key, Entry> entries_;
  std::jthread thread_;  // This stands last, so that it ends first.
};

}  // namespace tensor::controllers
