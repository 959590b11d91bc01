#include "controllers/pool/drain_watch.hpp"

#include "domain/topology/membership.hpp"
#include "domain/topology/series.hpp"
#include "lib/support/logging.hpp"
#include "lib/support/parallel.hpp"

namespace tensor::controllers {
namespace {

// Returns the pods that every client has released. A gateway that cannot be read releases none.
Pods released_by(Scraper& scraper, const GatewayTarget& gateway, Pods pods) try {
  const auto load = scraper.read_gateway(gateway);
  std::erase_if(pods, [&](const auto& pod) {
    return !load.released.contains(
        {pod->index, topology::incarnation(pod->meta.uid, pod->restarts)});
  });
  return pods;
} catch (const std::exception& error) {
  log::debug("cannot read a gateway for a drain", {{"error", error.what()}});
  return {};
}

// Returns whether a task has had no request for a second. One that cannot be read may be in use.
bool is_idle(Scraper& scraper, const Pod& pod) try {
  return scraper.read_task(pod, {topology::idle_series}).at(topology::idle_series) >= 1;
} catch (const std::exception& error) {
  log::debug("cannot read a draining task",
             {{"pod", pod.meta.key.text()}, {"error", error.what()}});
  return false;
}

}  // namespace

std::set<std::string> DrainWatch::poll(Scraper& scraper, const Pods& draining,
                                       const std::optional<GatewayTarget>& gateway, Time now) {
  if (is_ready(polling_)) drained_ = polling_.get();
  if (polling_.valid() || now - last_poll_ < interval) return drained_;
  last_poll_ = now;
  polling_ = scraper.async([&scraper, draining, gateway] {
    // The gateway is read first, so that the idle second cannot precede a client's last request.
    const auto released = gateway ? released_by(scraper, *gateway, draining) : draining;
    std::mutex mutex;
    std::set<std::string> drained;
    parallel_for(released.size(), reads_at_once, [&](std::size_t i) {
      if (!is_idle(scraper, *released[i])) return;
      const std::lock_guard lock(mutex);
      drained.insert(released[i]->meta.uid);
    });
    return drained;
  });
  return drained_;
}

}  // namespace tensor::controllers
