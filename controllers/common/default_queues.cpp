#include "controllers/common/default_queues.hpp"

#include "domain/api/cluster.hpp"
#include "lib/kube/error.hpp"
#include "lib/support/json.hpp"
#include "lib/support/logging.hpp"

namespace tensor::controllers {
namespace {

constexpr Seconds lifetime{60};

// Returns Kueue's API version, or nothing if it is not installed.
std::string kueue_version(kube::Client& client) {
  const auto installed = client.get("/apis");
  for (const auto& group : items_at(installed, {"groups"})) {
    if (text_at(group, {"name"}) != "kueue.x-k8s.io") continue;
    return text_at(group, {"preferredVersion", "groupVersion"});
  }
  return "";
}

}  // namespace

bool DefaultQueues::exists(kube::Client& client, const kube::Meta& cluster, Time now) {
  const auto version =
      remembered("/apis", cluster.created, now, [&] { return kueue_version(client); });
  if (version.empty()) return false;
  const kube::Resource local_queues{version.c_str(), "LocalQueue", "localqueues"};
  const auto path = local_queues.path({cluster.key.ns, api::default_queue});
  const auto find = [&] { return text_at(client.find(path), {"metadata", "name"}); };
  return !remembered(path, cluster.created, now, find).empty();
}

std::string DefaultQueues::remembered(const std::string& path, Time earliest, Time now,
                                      const std::function<std::string()>& request) {
  std::unique_lock lock(mutex_);
  auto [text, fetched] = responses_[path];
  if (fetched >= earliest && now < fetched + lifetime) return text;
  lock.unlock();
  try {
    text = request();
  } catch (const kube::ApiError& error) {
    // A Kueue that is down must not hold up clusters, so the last response stands.
    log::debug("cannot look for a default queue", {{"error", error.what()}});
  }
  lock.lock();
  std::erase_if(responses_, [&](auto& it) { return now > it.second.fetched + 10 * lifetime; });
  responses_[path] = {text, now};
  return text;
}

}  // namespace tensor::controllers
