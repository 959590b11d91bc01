#include "domain/resources/objects.hpp"

#include <set>

#include "lib/support/json.hpp"

namespace tensor {
namespace {

using topology::cluster_label;

// Returns the ports that the operator scrapes, which include those of autoscaled Custom jobs.
std::set<int> metrics_ports(const api::ClusterSpec& spec) {
  std::set<int> ports{topology::metrics_port};
  for (const auto& job : spec.jobs) {
    if (job.runtime == api::Runtime::Custom && job.autoscaling) {
      ports.insert(metrics_endpoint(parse_json(job.pod_template)).port);
    }
  }
  return ports;
}

Json operator_rule(const api::ClusterSpec& spec, const std::string& ns) {
  Json peer;
  peer["namespaceSelector"]["matchLabels"]["kubernetes.io/metadata.name"] = ns;
  peer["podSelector"]["matchLabels"]["app.kubernetes.io/name"] = "tensor-operator";
  Json rule;
  rule["from"].push_back(std::move(peer));
  for (const int port : metrics_ports(spec)) {
    rule["ports"].push_back({{"port", port}, {"protocol", "TCP"}});
  }
  return rule;
}

}  // namespace

Json owned_object(const kube::Resource& resource, const std::string& name,
                  const api::Cluster& cluster) {
  auto object = kube::new_object(resource, {cluster.meta.key.ns, name});
  object["metadata"]["labels"][cluster_label] = cluster.meta.key.name;
  kube::set_controller(object, api::clusters, cluster.meta);
  return object;
}

Json owned_object(const kube::Resource& resource, const std::string& name, const api::Pool& pool) {
  auto object = kube::new_object(resource, {pool.meta.key.ns, name});
  object["metadata"]["labels"] = pool_labels(pool.spec);
  kube::set_controller(object, api::pools, pool.meta);
  return object;
}

Json pool_labels(const api::PoolSpec& pool) {
  return {{cluster_label, pool.cluster}, {topology::job_label, pool.job}};
}

Json pool_object(const api::Cluster& cluster, const api::PoolSpec& spec) {
  auto object = owned_object(api::pools, topology::pool_name(spec.cluster, spec.job), cluster);
  object["metadata"]["labels"] = pool_labels(spec);
  object["spec"] = api::spec_json(spec);
  return object;
}

Json headless_service(const api::Cluster& cluster, const Settings& settings) {
  const auto& name = cluster.meta.key.name;
  auto object = owned_object(kube::services, name, cluster);
  if (!settings.operator_name.empty()) {
    object["metadata"]["annotations"][operator_annotation] = settings.operator_name;
  }
  if (cluster.spec.tls.enabled)
    object["metadata"]["annotations"][topology::tls_annotation] = "true";
  object["spec"] = {{"type", "ClusterIP"},
                    {"clusterIP", "None"},
                    {"publishNotReadyAddresses", true},
                    {"selector", {{cluster_label, name}, {topology::component_label, "task"}}}};
  std::set<int> listed;
  const auto add = [&](const std::string& port_name, int port) {
    if (!listed.insert(port).second) return;
    // Istio would otherwise take the traffic for HTTP/2, and route it by names that it lacks.
    object["spec"]["ports"].push_back(
        {{"name", port_name}, {"port", port}, {"targetPort", port}, {"appProtocol", "tcp"}});
  };
  add("tensorflow", cluster.spec.port);
  for (const auto& job : cluster.spec.jobs) {
    if (job.port) add("tensorflow-" + job.name, *job.port);
  }
  return object;
}

Json membership_config_map(const api::Cluster& cluster, const topology::Membership& membership) {
  auto object =
      owned_object(kube::config_maps, topology::membership_name(cluster.meta.key.name), cluster);
  object["data"][topology::cluster_spec_key] = topology::cluster_spec_json(membership);
  object["data"][topology::membership_key] = topology::membership_json(membership);
  return object;
}

Json network_policy(const api::Cluster& cluster, const Settings& settings) {
  auto object = owned_object(kube::network_policies, cluster.meta.key.name, cluster);
  auto& spec = object["spec"];
  spec["podSelector"]["matchLabels"][cluster_label] = cluster.meta.key.name;
  spec["policyTypes"].push_back("Ingress");
  auto peers = parse_json(cluster.spec.allow_from);
  peers.insert(peers.begin(), Json{{"podSelector", Json::object()}});
  spec["ingress"].push_back(Json{{"from", std::move(peers)}});
  if (!settings.operator_namespace.empty()) {
    spec["ingress"].push_back(operator_rule(cluster.spec, settings.operator_namespace));
  }
  if (auto scrapers = parse_json(settings.metrics_from); !scrapers.empty()) {
    // The chart's PodMonitor scrapes the port of this name, whatever its number.
    const Json port{{"port", "metrics"}, {"protocol", "TCP"}};
    spec["ingress"].push_back({{"from", std::move(scrapers)}, {"ports", Json::array({port})}});
  }
  return object;
}

Json revision_object(const api::Pool& pool, const RevisionSpec& revision_spec, int number) {
  const auto hash = revision_spec.hash();
  auto object = owned_object(kube::revisions, pool.meta.key.name + "-" + hash, pool);
  object["metadata"]["labels"][topology::revision_label] = hash;
  object["revision"] = number;
  object["data"] = revision_spec.json();
  return object;
}

Json disruption_budget(const api::Pool& pool, int min_available) {
  auto object = owned_object(kube::disruption_budgets, pool.meta.key.name, pool);
  object["spec"] = {{"selector", {{"matchLabels", pool_labels(pool.spec)}}},
                    {"minAvailable", min_available},
                    // A broken pod must not block a node's drain.
                    {"unhealthyPodEvictionPolicy", "AlwaysAllow"}};
  return object;
}

}  // namespace tensor
