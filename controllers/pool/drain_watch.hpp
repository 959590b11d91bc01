#pragma once

#include <memory>
#include <optional>
#include <set>

#include "controllers/common/scraper.hpp"

namespace tensor::controllers {

// Finds out, in the background, which of a pool's draining tasks nobody needs any more: every
// client of the gateway has let go, and no request has been in flight for a second. A task or a
// gateway that does not answer may be in use, and is left to its deadline.
class DrainWatch {
 public:
  static constexpr Duration interval{250};

  // Starts a look if one is due, and returns the UIDs that the last look found.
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
