#include "controllers/common/scraper.hpp"

#include <absl/cleanup/cleanup.h>
#include <fmt/format.h>

#include "lib/support/json.hpp"
#include "lib/support/parallel.hpp"
#include "lib/support/prometheus.hpp"
#include "lib/support/text.hpp"

namespace tensor::controllers {
namespace {

constexpr Seconds read_timeout{2};
constexpr std::size_t max_reply_bytes = 4U << 20U;
// The most long polls at once, as each takes a thread. Further idle pools are read once a second.
constexpr int max_held = 64;

}  // namespace

Scraper::Scraper(const kube::Config& config, bool through_api_server)
    : client_(config, {.timeout = Seconds(5), .retries = 0}),
      through_api_server_(through_api_server) {}

std::string Scraper::fetch(const kube::Resource& resource, const kube::Key& key,
                           const std::string& ip, const MetricsEndpoint& endpoint) {
  if (const std::lock_guard lock(mutex_); stopped_) throw std::runtime_error("shutting down");
  http::Request request{
      .target = endpoint.path, .timeout = read_timeout, .max_body_bytes = max_reply_bytes};
  if (through_api_server_) {
    if (endpoint.may_leave_pod()) throw std::runtime_error("its prometheus.io/path has .. in it");
    request.target = fmt::format("{}:{}/proxy{}", resource.path(key), endpoint.port, endpoint.path);
    return client_.send(std::move(request));
  }
  if (ip.empty()) throw std::runtime_error("it has no address yet");
  request.headers["Connection"] = "close";
  auto response = http::Connection({.url = {.host = ip, .port = endpoint.port}}).send(request);
  if (response.status != 200) throw std::runtime_error(fmt::format("HTTP {}", response.status));
  return std::move(response.body);
}

std::map<std::string, double> Scraper::read_task(const Pod& pod,
                                                 const std::vector<std::string>& names) {
  return parse_exposition(fetch(kube::pods, pod.meta.key, pod.ip, pod.metrics), names);
}

GatewayLoad Scraper::read_gateway(const GatewayTarget& target) {
  const auto& [ns, cluster] = target.cluster.key;
  const bool may_hold = ++held_ <= max_held && target.hold > Duration(0);
  const absl::Cleanup release = [&] { --held_; };
  const auto path = may_hold ? fmt::format("/v1/load?hold={}", target.hold.count()) : "/v1/load";
  const auto json = parse_json(fetch(kube::services, {ns, topology::gateway_name(cluster)},
                                     target.service_ip, {.path = path}));
  if (text_at(json, {"uid"}) != target.cluster.uid) {
    throw std::runtime_error("the reply is not from this cluster's gateway");
  }
  GatewayLoad load{.pending_tasks = static_cast<double>(
                       std::max(0, int_at(json, {"pendingTasks", target.job}).value_or(0)))};
  for (const auto& row : items_at(json, {"released", target.job})) {
    load.released.emplace(row.at(0).get<int>(), row.at(1).get<std::string>());
  }
  load.sites = api::parse_sites(at(json, {"sites"}));
  return load;
}

Json Scraper::read_pod_metrics(const std::string& ns, const std::string& selector) {
  constexpr kube::Resource pod_metrics{"metrics.k8s.io/v1beta1", "PodMetrics", "pods"};
  return at(client_.get(pod_metrics.collection(ns) + "?labelSelector=" + percent_encode(selector)),
            {"items"});
}

void Scraper::in_background(std::function<void()> work) {
  const std::lock_guard lock(mutex_);
  if (stopped_) return;
  in_spare_thread([this, work = std::move(work)]() mutable {
    std::exchange(work, nullptr)();
    const std::lock_guard done(mutex_);
    --running_;
    finished_.notify_all();
  });
  ++running_;
}

void Scraper::stop() {
  std::unique_lock lock(mutex_);
  stopped_ = true;
  finished_.wait(lock, [&] { return running_ == 0; });
}

}  // namespace tensor::controllers
