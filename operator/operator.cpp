#include "operator/operator.hpp"

#include <array>
#include <atomic>
#include <csignal>
#include <random>

#include <fmt/format.h>
#include <unistd.h>

#include "controllers/autoscaler/reconciler.hpp"
#include "controllers/cluster/reconciler.hpp"
#include "controllers/pool/finalizers.hpp"
#include "controllers/pool/reconciler.hpp"
#include "lib/http/server.hpp"
#include "lib/kube/lease.hpp"
#include "lib/support/hash.hpp"
#include "lib/support/logging.hpp"
#include "lib/support/parallel.hpp"
#include "lib/support/text.hpp"
#include "operator/metrics.hpp"

namespace tensor {
namespace {

// Blocks SIGTERM and SIGINT for wait(). Make it before any thread, so that all of them block these.
class StopSignals {
 public:
  StopSignals() {
    std::signal(SIGPIPE, SIG_IGN);
    sigemptyset(&signals_);
    sigaddset(&signals_, SIGTERM);
    sigaddset(&signals_, SIGINT);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  }

  [[nodiscard]] bool wait(Duration time) const {
    const timespec timeout{.tv_nsec = std::chrono::nanoseconds(time).count()};
    return sigtimedwait(&signals_, nullptr, &timeout) > 0;
  }

 private:
  sigset_t signals_{};
};

std::string make_identity() {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return fmt::format("{}_{:08x}", host.data(), std::random_device()());
}

// Names the Lease. Operators of the same namespaces share one, and others run side by side.
std::string lease_name(const std::vector<std::string>& namespaces) {
  const std::set sorted(namespaces.begin(), namespaces.end());
  if (sorted.empty()) return "tensor-operator";
  return "tensor-operator-" + short_hash(join({sorted.begin(), sorted.end()}, ","));
}

class Operator {
 public:
  Operator(const OperatorOptions& options, const kube::Config& config)
      : options_(options),
        lease_(
            config, {options.lease_namespace, lease_name(options.namespaces)}, make_identity(),
            {.on_reply = [this](const auto&, int status, auto,
                                Duration took) { outages_.observe(status, took, wall_time()); }}),
        client_(config, client_options()),
        caches_(client_, options.namespaces, Seconds(options.watch_timeout_seconds)),
        events_(client_, wall_time, "tensor-operator"),
        scraper_(config, options.scrape_route == "proxy"),
        context_{options.settings,          wall_time, client_, caches_, events_, scraper_,
                 [this] { return busy(); }, outages_},
        federation_(context_, options.federation),
        clusters_(context_, federation_),
        pools_(context_),
        autoscaler_(context_),
        finalizers_(context_) {}

  int run(const StopSignals& signals) {
    http::Server server;
    if (options_.metrics_port >= 0) serve(server);
    std::atomic<bool> lost = false;
    std::jthread election;
    if (options_.leader_election) {
      election = std::jthread([&](const std::stop_token& stop) {
        lease_.run(stop);
        lost = !stop.stop_requested();
      });
    }
    const auto wait_until = [&](const std::function<bool()>& condition, Duration pause) {
      while (!condition()) {
        if (lost || signals.wait(pause)) return false;
      }
      return true;
    };

    // Watching starts only now, so that a new leader sees all that the last one wrote.
    if (wait_until([&] { return may_write(); }, Duration(20))) {
      log::info("leading", {{"version", TENSOR_VERSION}});
      std::ranges::for_each(caches_.all(), &kube::AnyInformer::start);
      if (wait_until([&] { return synced(); }, Duration(20))) {
        start_controllers();
        const auto never = [this] {
          outages_.note_awake(wall_time());
          return false;
        };
        wait_until(never, Duration(250));
      }
    }
    if (lost) log::error("the Lease is lost, so this replica exits");
    stop_work();
    election = {};
    if (options_.leader_election && !lost) lease_.release();
    return lost ? 1 : 0;
  }

 private:
  kube::ClientOptions client_options() {
    return {.requests_per_second = options_.requests_per_second,
            .may_write = [this] { return may_write(); },
            .on_reply =
                [this](const std::string& method, int status, std::size_t bytes, Duration took) {
                  metrics_.count_request(method, status, bytes);
                  outages_.observe(status, took, wall_time());
                }};
  }

  bool may_write() { return !stopping_ && (!options_.leader_election || lease_.may_write()); }
  bool busy() { return clusters_.controller.behind() || pools_.controller.behind(); }
  bool synced() { return std::ranges::all_of(caches_.all(), &kube::AnyInformer::synced); }

  std::array<kube::Controller*, 5> controllers() {
    return {&clusters_.controller, &pools_.controller, &autoscaler_.controller,
            &finalizers_.controller, &federation_.controller};
  }

  void serve(http::Server& server) {
    server.get("/healthz", [this] {
      if (std::ranges::none_of(caches_.all(), &kube::AnyInformer::stalled))
        return http::Reply{200, "ok\n"};
      return http::Reply{503, "a watch is stale; the log says why\n"};
    });
    // A standby is ready too, or an upgrade would wait for it for ever.
    server.get("/readyz", [this] {
      if (!may_write() || synced()) return http::Reply{200, "ok\n"};
      return http::Reply{503, "listing; if this lasts, see that the CRDs are installed\n"};
    });
    server.get("/metrics", [this] {
      for (auto* each : controllers()) metrics_.set_backlog(each->name(), each->backlog());
      return http::Reply{200,
                         metrics_.render(may_write(), caches_.clusters.all(), caches_.pools.all()),
                         http::prometheus_text};
    });
    server.start(options_.metrics_port, client_.config().in_pod ? "" : "127.0.0.1");
  }

  void start_controllers() {
    const auto term = lease_.previous_term();
    outages_.start(term.acquired, term.renewed, wall_time());
    for (auto* controller : controllers()) {
      const bool is_serial =
          controller == &finalizers_.controller || controller == &federation_.controller;
      controller->start(is_serial ? 1 : options_.threads,
                        metrics_.reconcile_observer(controller->name()));
    }
    log::info("the caches are filled, and the controllers run");
  }

  void stop_work() {
    stopping_ = true;
    std::ranges::for_each(controllers(), &kube::Controller::stop);
    scraper_.stop();
    const auto watched = caches_.all();
    parallel_for(watched.size(), watched.size(), [&](std::size_t i) { watched[i]->stop(); });
  }

  OperatorOptions options_;
  Metrics metrics_;
  std::atomic<bool> stopping_ = false;
  controllers::Outages outages_;
  kube::Lease lease_;
  kube::Client client_;
  controllers::Caches caches_;
  kube::EventRecorder events_;
  controllers::Scraper scraper_;
  controllers::Context context_;
  controllers::FederationReconciler federation_;
  controllers::ClusterReconciler clusters_;
  controllers::PoolReconciler pools_;
  controllers::AutoscalerReconciler autoscaler_;
  controllers::FinalizerReconciler finalizers_;
};

}  // namespace

int run_operator(OperatorOptions options) {
  const StopSignals signals;
  const auto config = kube::load_config(options.cluster, "tensor-operator/" TENSOR_VERSION);
  if (options.lease_namespace.empty()) options.lease_namespace = config.ns;
  options.settings.operator_name = options.lease_namespace + "/" + lease_name(options.namespaces);
  options.settings.leads_by_lease = options.leader_election;
  if (options.scrape_route == "auto") options.scrape_route = config.in_pod ? "direct" : "proxy";
  if (config.in_pod) {
    options.settings.operator_namespace = config.ns;
    if (options.metrics_port < 0) options.metrics_port = topology::metrics_port;
  }
  return Operator(options, config).run(signals);
}

}  // namespace tensor
