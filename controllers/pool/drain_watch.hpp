// DrainWatch tells the pool controller which draining tasks may be deleted: those that every client
// has released, and that have had no request for a second. It polls in the background, and a task
// or gateway that does not answer counts as in use. Only the pool's reconcile may call it.
#pragma once

#include <optional>
#include <set>

#include "controllers/common/scraper.hpp"

namespace tensor::controllers {

class DrainWatch {
 public:
  static constexpr Duration interval{250};

  // Starts a poll if one is due, and returns the pods' UIDs that the last one found drained.
  std::set<std::string> poll(Scraper& scraper, const Pods& draining,
                             const std::optional<GatewayTarget>& gateway, Time now);

 private:
  std::future<std::set<std::string>> polling_;
  std::set<std::string> drained_;
  Time last_poll_;
};

}  // namespace tensor::controllers
