// tensor-operator parses its flags, and then runs the operator or the await-peers init container.

#include <CLI/CLI.hpp>
#include <malloc.h>

#include "lib/support/json.hpp"
#include "lib/support/logging.hpp"
#include "operator/await_peers.hpp"
#include "operator/operator.hpp"

namespace {

void add_options(CLI::App& app, tensor::OperatorOptions& options) {
  auto& settings = options.settings;
  app.add_option("--kubeconfig", options.cluster.kubeconfig,
                 "Else KUBECONFIG, or the pod's account");
  app.add_option("--context", options.cluster.context, "The kubeconfig's context to use");
  app.add_option("--watch-namespaces", options.namespaces, "Comma-separated; all by default")
      ->delimiter(',');
  app.add_option("--image", settings.image, "This program's image, which holds the gateway too");
  app.add_option("--worker-image", settings.worker_image, "The default image of Native tasks");
  app.add_option("--gpu-worker-image", settings.gpu_worker_image,
                 "The default image of Native tasks that ask for an NVIDIA GPU");
  app.add_option("--driver-image", settings.driver_image,
                 "The image in which the Python package's `start` runs a script");
  app.add_option("--image-pull-secret", settings.image_pull_secret,
                 "A Secret, in each cluster's namespace, for pulling those images");
  app.add_option("--cluster-domain", settings.cluster_domain, "Appended to addresses after .svc");
  app.add_option("--metrics-from", settings.metrics_from,
                 "NetworkPolicy peers, as a JSON list, that may scrape tasks and gateways")
      ->check([](const std::string& text) {
        return tensor::parse_json(text).is_array() ? "" : "must be a JSON list";
      });
  app.add_option_function<std::string>(
      "--certificate-lifetime",
      [&](const std::string& text) {
        const auto lifetime = tensor::parse_duration(text).value_or(tensor::Duration());
        if (lifetime < tensor::Seconds(30) || lifetime > std::chrono::days(1000)) {
          throw CLI::ValidationError("--certificate-lifetime", "must be from 30s to 24000h");
        }
        settings.certificate_lifetime = std::chrono::floor<tensor::Seconds>(lifetime);
      },
      "Of the certificates that the operator makes; 2160h");
  auto& federation = options.federation;
  app.add_option("--federation-endpoints", federation.endpoints, "etcd's URLs, comma-separated")
      ->delimiter(',');
  app.add_option("--federation-site", federation.site, "This Kubernetes cluster's name");
  app.add_option("--federation-path-prefix", federation.path_prefix, "Where sites register");
  app.add_option("--federation-coredns-path", federation.coredns_path, "Where DNS records go");
  app.add_option("--federation-domain", federation.domain, "Their zone; without one, none is made");
  app.add_option("--federation-cert-dir", federation.credentials.certificate_folder,
                 "Holds ca.crt, tls.crt and tls.key for etcd");
  app.add_option("--federation-login-dir", federation.credentials.login_folder,
                 "Holds the username and the password of a user of etcd");
  app.add_flag("--leader-elect", options.leader_election, "Work only while holding a Lease");
  app.add_option("--lease-namespace", options.lease_namespace, "Where; by default, our namespace");
  app.add_option("--probe", options.scrape_route,
                 "Read tasks directly, or through the API server, as auto does outside a pod")
      ->check(CLI::IsMember({"auto", "direct", "proxy"}));
  app.add_option("--metrics-port", options.metrics_port,
                 "For /healthz, /readyz and /metrics: 9090 in a pod, and none outside")
      ->check(CLI::Range(1, 65535))
      ->default_str("");
  app.add_option("--api-qps", options.requests_per_second, "Requests a second; 0 lifts the limit")
      ->check(CLI::NonNegativeNumber);
  app.add_option("--threads", options.threads,
                 "For each of the cluster and pool controllers and the autoscaler")
      ->check(CLI::Range(1, 64));
  app.add_option("--watch-timeout", options.watch_timeout_seconds,
                 "Seconds before a watch is renewed, which bounds how long a dead one goes unseen")
      ->check(CLI::Range(1, 3600));
}

}  // namespace

int main(int argc, char** argv) {
  // Threads take turns at bursts of work, and an arena for each would keep every one's peak.
  mallopt(M_ARENA_MAX, 1);
  mallopt(M_MMAP_THRESHOLD, 64 * 1024);

  CLI::App app("Runs TensorFlow clusters on Kubernetes.", "tensor-operator");
  app.option_defaults()->always_capture_default();
  app.set_version_flag("--version", TENSOR_VERSION);
  tensor::OperatorOptions options;
  add_options(app, options);
  std::string level = "info";
  app.add_option("--log-level", level)->check(CLI::IsMember({"debug", "info", "warning", "error"}));

  std::string file;
  std::string subdomain;
  auto* await = app.add_subcommand("await-peers", "What a Custom task's init container runs");
  await->add_option("file", file)->required();
  await->add_option("subdomain", subdomain)->required();
  CLI11_PARSE(app, argc, argv);

  tensor::log::set_level(level);
  try {
    if (!await->parsed()) return tensor::run_operator(std::move(options));
    tensor::await_peers(file, subdomain);
    return 0;
  } catch (const std::exception& error) {
    tensor::log::error(error.what());
    return 1;
  }
}
