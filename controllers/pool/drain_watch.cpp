#include "controllers/pool/drain_watch.hpp"

#include "domain/topology/membership.hpp"
#include "domain/topology/series.hpp"
#include "lib/support/logging.hpp"
#include "lib/support/parallel.hpp"

namespace tensor::controllers {
namespace {

// Returns false if `question` throws, because a task that cannot be asked may be in use.
bool answer(const std::string& whom, const std::function<bool()>& question) {
  try {
    return question();
  } catch (const std::exception& error) {
    log::debug("cannot tell how a drain is going", {{"asked", whom}, {"error", error.what()}});
    return false;
  }
}

Pods released_by(Scraper& scraper, const GatewayTarget& gateway, Pods pods) {
  GatewayLoad load;
  answer("the gateway", [&] { return !(load = scraper.read_gateway(gateway)).released.empty(); });
  std::erase_if(pods, [&](const auto& pod) {
    return !load.released.contains(
        {pod->index, topology::incarnation(pod->meta.uid, pod->restarts)});
  });
  return pods;
}

bool is_idle(Scraper& scraper, const Pod& pod) {
  return answer(pod.meta.key.text(), [&] {
    return scraper.read_task(pod, {topology::idle_series}).at(topology::idle_series) >= 1;
  });
}

}  // namespace

std::set<std::string> DrainWatch::poll(Scraper& scraper, const Pods& draining,
                                       const std::optional<GatewayTarget>& gateway, Time now) {
  const std::lock_guard lock(findings_->mutex);
  if (draining.empty() || findings_->looking || now - last_look_ < interval) {
    return findings_->drained;
  }
  last_look_ = now;
  findings_->looking = true;
  scraper.in_background([&scraper, draining, gateway, findings = findings_] {
    // The gateway is asked first, so that the idle second cannot precede a client's last request.
    const auto released = gateway ? released_by(scraper, *gateway, draining) : draining;
    std::set<std::string> drained;
    parallel_for(released.size(), reads_at_once, [&](std::size_t i) {
      if (!is_idle(scraper, *released[i])) return;
      const std::lock_guard found(findings->mutex);
      drained.insert(released[i]->meta.uid);
    });
    const std::lock_guard done(findings->mutex);
    findings->drained = std::move(drained);
    findings->looking = false;
  });
  return findings_->drained;
}

}  // namespace tensor::controllers
