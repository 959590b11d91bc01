// DrainWatch tells the pool controller which draining tasks may be deleted: those that every client
// has released, and that have had no request for a second. It polls in the background, and a task
// or gateway that does not answer counts as in use. Only the pool's reconcile may call it.
#pragma once

#include <memory>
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
  struct Findings {
    std::mutex mutex;
    bool looking = false;
    std::set<std::string> drained;
  };

  std::shared_ptr<Findings> findings_ = std::make_shared<Findings>();
  Time last_look_;
};

}  // namespace tensor::controllers
