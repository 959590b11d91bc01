// tensor-gateway watches one cluster's membership ConfigMap, and runs the Gateway on it.

#include <csignal>

#include <CLI/CLI.hpp>
#include <sys/resource.h>
#include <unistd.h>

#include "domain/api/cluster.hpp"
#include "domain/api/pool.hpp"
#include "gateway/gateway.hpp"
#include "lib/kube/watcher.hpp"
#include "lib/support/json.hpp"
#include "lib/support/logging.hpp"

namespace tensor::gateway {
namespace {

// Raises the limit on open files. A tunnel takes two, and the usual soft limit is 1,024.
void allow_many_connections() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Passes each new membership to the gateway. A deleted or unreadable ConfigMap is ignored, because
// the tasks still run, and the operator repairs it.
kube::WatchHandler follow_membership(std::optional<Gateway>& gateway) {
  const auto take = [&gateway](const Json& config_map) {
    auto membership =
        topology::parse_membership(text_at(config_map, {"data", topology::membership_key}));
    if (!membership) return log::warning("ignoring a membership that cannot be read");
    gateway->set_membership(*std::move(membership));
  };
  return {.begin_list = [] {},
          .list_item = take,
          .end_list = [](std::uint64_t) {},
          .event =
              [take](const Json& config_map, bool deleted) {
                if (!deleted) take(config_map);
              }};
}

void serve(Options options, const std::string& cluster, const std::string& ns) {
  // Exits at once on a signal. There is no state to save, and clients reconnect to the next pod.
  for (const int signal : {SIGTERM, SIGINT}) std::signal(signal, [](int) { _exit(0); });
  std::signal(SIGPIPE, SIG_IGN);
  allow_many_connections();
  kube::Client client(kube::load_config({}, "tensor-gateway/" TENSOR_VERSION));
  options.read_resource = [&](const std::string& job) {
    return client.find(job.empty() ? api::clusters.path({ns, cluster})
                                   : api::pools.path({ns, topology::pool_name(cluster, job)}));
  };
  options.read_lease = [&](const kube::Key& key) { return client.find(kube::leases.path(key)); };
  std::optional<Gateway> gateway;
  kube::Watcher watcher(client, kube::config_maps, ns, {.name = topology::membership_name(cluster)},
                        follow_membership(gateway));
  options.is_stale = [&] { return watcher.stalled(); };
  gateway.emplace(std::move(options));
  watcher.start();
  log::info("serving", {{"cluster", cluster}, {"namespace", ns}});
  gateway->run();
}

}  // namespace
}  // namespace tensor::gateway

int main(int argc, char** argv) {
  CLI::App app("Relays between a TensorCluster's clients and its tasks. The operator runs it.");
  app.set_version_flag("--version", TENSOR_VERSION);
  tensor::gateway::Options options{.keyed_port = tensor::topology::keyed_port};
  std::string cluster;
  std::string ns;
  app.add_option("--cluster", cluster, "Name of the TensorCluster")->required();
  app.add_option("--namespace", ns, "Its namespace")->required();
  app.add_option("--max-connections", options.max_connections, "Most CONNECT tunnels at once")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  app.add_option("--queue-length-limit", options.queue_length_limit,
                 "Most callers of one client that wait for a tunnel")
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
  std::string secret;
  app.add_option("--tls-secret", secret, "Demand TLS; this Secret is mounted at /etc/tensor-tls");
  CLI11_PARSE(app, argc, argv);
  if (!secret.empty()) {
    options.tls_folder = tensor::topology::tls_folder;
    options.tls_secret = ns + "/" + secret;
  }
  if (const char* ip = std::getenv("POD_IP")) options.pod_ip = ip;
  try {
    tensor::gateway::serve(options, cluster, ns);
  } catch (const std::exception& error) {
    tensor::log::error(error.what());
    return 1;
  }
}
