#include "controllers/common/default_queues.hpp"

#include "domain/api/cluster.hpp"
#include "lib/kube/error.hpp"
#include "lib/support/json.hpp"
#include "lib/support/logging.hpp"

namespace tensor::controllers {
namespace {

constexpr kube::Resource local_queues{"kueue.x-k8s.io/v1beta2", "LocalQueue", "localqueues"};
constexpr Seconds answer_lifetime{60};

}  // namespace

bool DefaultQueues::exists(kube::Client& client, const kube::Meta& cluster, Time now) {
  std::unique_lock lock(mutex_);
  auto answer = answers_[cluster.key.ns];
  if (answer.asked >= cluster.created && now < answer.asked + answer_lifetime) return answer.exists;
  lock.unlock();
  try {
    answer.exists = !client.find(local_queues.path({cluster.key.ns, api::default_queue})).is_null();
  } catch (const kube::ApiError& error) {
    // A Kueue that is down must not hold up clusters, so the last answer stands.
    log::debug("cannot look for a default queue", {{"error", error.what()}});
  }
  lock.lock();
  std::erase_if(answers_,
                [&](auto& each) { return now > each.second.asked + 10 * answer_lifetime; });
  answers_[cluster.key.ns] = {answer.exists, now};
  return answer.exists;
}

}  // namespace tensor::controllers
