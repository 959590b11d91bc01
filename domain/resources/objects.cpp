#include "domain/resources/objects.hpp"

#include "lib/support/json.hpp"
#include "lib/support/text.hpp"

namespace tensor {
namespace {

using topology::cluster_label;

// The operator reads a Custom task's gauges wherever the task serves them.
std::set<int> metrics_ports(const api::ClusterSpec& spec) {
  std::set<int> ports{topology::metrics_port};
  for (const auto& job : spec.jobs) {
    if (job.runtime == api::Runtime::Custom && job.autoscaling) {
      ports.insert(metrics_endpoint(parse_json(job.pod_template)).port);
    }
  }
  return ports;
}

Json operator_rule(const api::ClusterSpec& spec, const std::set<std::string>& namespaces) {
  Json rule;
  for (const auto& ns : namespaces) {
    Json peer;
    peer["namespaceSelector"]["matchLabels"]["kubernetes.io/metadata.name"] = ns;
    peer["podSelector"]["matchLabels"]["app.kubernetes.io/name"] = "tensor-operator";
    rule["from"].push_back(std::move(peer));
  }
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

const Json& health_probes() {
  // A worker or a gateway under full load answers slowly, and must not be taken for dead.
  static const auto probes = parse_json(R"({
    "readinessProbe": {"httpGet": {"path": "/readyz", "port": 9090},
                       "periodSeconds": 1, "timeoutSeconds": 3, "failureThreshold": 10},
    "livenessProbe": {"httpGet": {"path": "/healthz", "port": 9090},
                      "timeoutSeconds": 5, "failureThreshold": 6}})");
  return probes;
}

Json restricted_security_context() {
  return {{"allowPrivilegeEscalation", false},
          {"capabilities", {{"drop", Json::array({"ALL"})}}},
          {"readOnlyRootFilesystem", true},
          {"runAsNonRoot", true},
          {"seccompProfile", {{"type", "RuntimeDefault"}}}};
}

Json pool_object(const api::Cluster& cluster, const api::PoolSpec& spec) {
  auto object = owned_object(api::pools, topology::pool_name(spec.cluster, spec.job), cluster);
  object["metadata"]["labels"] = pool_labels(spec);
  object["spec"] = api::spec_json(spec);
  return object;
}

Json headless_service(const api::Cluster& cluster) {
  const auto& name = cluster.meta.key.name;
  auto object = owned_object(kube::services, name, cluster);
  const int port = cluster.spec.port;
  object["spec"] = {
      {"type", "ClusterIP"},
      {"clusterIP", "None"},
      {"publishNotReadyAddresses", true},
      {"selector", {{cluster_label, name}, {topology::component_label, "task"}}},
      {"ports", Json::array({{{"name", "tensorflow"}, {"port", port}, {"targetPort", port}}})}};
  return object;
}

Json membership_config_map(const api::Cluster& cluster, const topology::Membership& membership) {
  auto object =
      owned_object(kube::config_maps, topology::membership_name(cluster.meta.key.name), cluster);
  object["data"][topology::cluster_spec_key] = topology::cluster_spec_json(membership);
  object["data"][topology::membership_key] = topology::membership_json(membership);
  return object;
}

Json network_policy(const api::Cluster& cluster, const std::set<std::string>& operator_namespaces) {
  auto object = owned_object(kube::network_policies, cluster.meta.key.name, cluster);
  auto& spec = object["spec"];
  spec["podSelector"]["matchLabels"][cluster_label] = cluster.meta.key.name;
  spec["policyTypes"].push_back("Ingress");
  auto peers = parse_json(cluster.spec.allow_from);
  peers.insert(peers.begin(), Json{{"podSelector", Json::object()}});
  spec["ingress"].push_back(Json{{"from", std::move(peers)}});
  if (!operator_namespaces.empty()) {
    spec["ingress"].push_back(operator_rule(cluster.spec, operator_namespaces));
    object["metadata"]["annotations"][operators_annotation] =
        join({operator_namespaces.begin(), operator_namespaces.end()}, ",");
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

Json disruption_budget(const api::Pool& pool, int max_unavailable) {
  auto object = owned_object(kube::disruption_budgets, pool.meta.key.name, pool);
  object["spec"] = {{"selector", {{"matchLabels", pool_labels(pool.spec)}}},
                    {"maxUnavailable", max_unavailable},
                    // A broken pod must not block a node's drain.
                    {"unhealthyPodEvictionPolicy", "AlwaysAllow"}};
  return object;
}

}  // namespace tensor
