// Site takes one cluster's part in a federation, for the cluster controller: it registers the
// cluster, adds the other sites to its membership, and asks its gateway how the links to them are.
#pragma once

#include "controllers/cluster/report.hpp"
#include "controllers/common/context.hpp"

namespace tensor::controllers {

class Site {
 public:
  static constexpr Seconds interval{1};

  // Completes `next`. The sites that were `published` stay in it until etcd says otherwise.
  void join(Context& context, const api::Cluster& cluster, topology::Membership& next,
            const std::optional<topology::Membership>& published);

  [[nodiscard]] const std::optional<FederationStatus>& status() const { return status_; }

 private:
  struct Links {
    std::mutex mutex;
    bool asking = false;
    Monotonic::time_point answered = Monotonic::now();
    std::optional<std::vector<api::SiteStatus>> sites;
  };

  void ask_gateway(Context& context, const api::Cluster& cluster, FederationStatus& status);

  std::shared_ptr<Links> links_;
  Monotonic::time_point next_question_;
  std::vector<std::string> warned_;
  std::optional<FederationStatus> status_;
};

}  // namespace tensor::controllers
