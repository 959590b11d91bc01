// Scraper reads tasks' metrics and gateways' load over HTTP, for the autoscaler and for drains, off
// the reconcile threads. It is thread-safe, and a failed read throws std::exception.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <future>
#include <map>
#include <mutex>
#include <set>

#include "domain/api/cluster.hpp"
#include "domain/view/pod.hpp"
#include "lib/kube/client.hpp"

namespace tensor::controllers {

// Holds what a cluster's gateway knows of its clients' work on one job.
struct GatewayLoad {
  double pending_tasks = 0;
  std::set<std::pair<int, std::string>> released;  // Each is an index and an incarnation.
  std::vector<api::SiteStatus> sites;
};

// Names one job at one gateway.
struct GatewayTarget {
  kube::Meta cluster;
  std::string service_ip;  // A DNS name would not do, as resolvers cache its absence.
  std::string job;
  Duration hold{0};  // While no work is pending, the gateway may delay its response this long.
};

class Scraper {
 public:
  // `through_api_server` is for an operator outside the cluster, which cannot reach pods.
  Scraper(const kube::Config& config, bool through_api_server);
  ~Scraper() { stop(); }

  // Returns each name's value, summed over its labels.
  [[nodiscard]] std::map<std::string, double> read_task(const Pod& pod,
                                                        const std::vector<std::string>& names);
  [[nodiscard]] GatewayLoad read_gateway(const GatewayTarget& target);
  // Returns the items of a PodMetricsList.
  [[nodiscard]] Json read_pod_metrics(const std::string& ns, const std::string& selector);

  // Runs `work` on a thread of its own, so that a task that hangs delays only its own pool.
  void in_background(std::function<void()> work);
  // Does the same for work with a result, which the caller takes once is_ready() says so.
  auto async(auto work) {
    const auto task = std::make_shared<std::packaged_task<decltype(work())()>>(std::move(work));
    auto result = task->get_future();
    in_background([task] { (*task)(); });
    return result;
  }
  // Makes further reads fail at once, and waits for the background work.
  void stop();

 private:
  [[nodiscard]] std::string fetch(const kube::Resource& resource, const kube::Key& key,
                                  const std::string& ip, const MetricsEndpoint& endpoint);

  kube::Client client_;  // Scrapes must not use up the rate limit of the main client.
  bool through_api_server_;
  std::mutex mutex_;
  std::condition_variable finished_;
  int running_ = 0;
  bool stopped_ = false;
  std::atomic<int> held_ = 0;
};

[[nodiscard]] bool is_ready(const auto& future) {
  return future.valid() && future.wait_for(Seconds(0)) == std::future_status::ready;
}

inline constexpr std::size_t reads_at_once = 8;  // This limit is for each pool.

}  // namespace tensor::controllers
