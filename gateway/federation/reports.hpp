// SiteReports keeps the latest load that each other site of a federation has reported at
// PUT /v1/sites/SITE, so that this site scales for their clients too. It is not thread-safe.
#pragma once

#include "gateway/federation/exchange.hpp"

namespace tensor::gateway {

class SiteReports {
 public:
  void put(const std::string& site, Report report) {
    if (reports_.size() >= max_sites) reports_.clear();  // Live sites report again within a second.
    reports_[site] = std::move(report);
  }

  // Returns the load that falls to this site, given the reports of its own clients.
  [[nodiscard]] Load load(std::vector<const Report*> all, const RoutingTable& table) const {
    for (const auto& [site, report] : reports_) all.push_back(&report);
    return local_share(total_load(all, table.membership(), Monotonic::now()), table);
  }

 private:
  static constexpr std::size_t max_sites = 256;
  std::map<std::string, Report> reports_;
};

}  // namespace tensor::gateway
