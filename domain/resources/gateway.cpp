#include <fmt/format.h>

#include "domain/resources/objects.hpp"
#include "lib/support/hash.hpp"
#include "lib/support/json.hpp"

namespace tensor {
namespace {

Json gateway_labels(const api::Cluster& cluster) {
  return {{topology::cluster_label, cluster.meta.key.name}, {topology::component_label, "gateway"}};
}

Json gateway_object(const kube::Resource& resource, const api::Cluster& cluster) {
  auto object = owned_object(resource, topology::gateway_name(cluster.meta.key.name), cluster);
  object["metadata"]["labels"] = gateway_labels(cluster);
  return object;
}

Json may_read(const char* group, const char* resource, const std::vector<std::string>& names) {
  return {{"apiGroups", Json::array({group})},
          {"resources", Json::array({resource})},
          {"resourceNames", names},
          {"verbs", Json::array({"get", "list", "watch"})}};
}

Json gateway_container(const api::Cluster& cluster, const std::string& image) {
  auto container = parse_json(R"({
    "name": "gateway",
    "command": ["/usr/local/bin/tensor-gateway"],
    "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
    "ports": [{"name": "gateway", "containerPort": 8080}, {"name": "metrics", "containerPort": 9090}],
    "resources": {"requests": {"cpu": "10m", "memory": "32Mi"},
                  "limits": {"cpu": "2", "memory": "512Mi"}},
    "terminationMessagePolicy": "FallbackToLogsOnError"})");
  const auto& gateway = cluster.spec.gateway;
  container.update(health_probes());
  container["image"] = image;
  // A pinned, older image refuses flags that it does not know. So pass a new flag only while its
  // feature is on, and add it to the hash in gateway_pin() only then, which moves the pin.
  container["args"] =
      Json::array({"--cluster=" + cluster.meta.key.name, "--namespace=" + cluster.meta.key.ns,
                   fmt::format("--max-connections={}", gateway.max_connections),
                   fmt::format("--queue-length-limit={}", gateway.queue_length_limit)});
  container["securityContext"] = restricted_security_context();
  return container;
}

}  // namespace

api::GatewayPin gateway_pin(const api::Cluster& cluster, const Settings& settings) {
  const auto& gateway = cluster.spec.gateway;
  if (!gateway.enabled) return {};
  const auto hash = short_hash(fmt::format("{} {} {}", gateway.max_connections,
                                           gateway.queue_length_limit, gateway.restarted_at));
  const auto& pinned = cluster.status.gateway;
  return pinned.settings_hash == hash ? pinned : api::GatewayPin{settings.image, hash};
}

Json gateway_service_account(const api::Cluster& cluster) {
  return gateway_object(kube::service_accounts, cluster);
}

Json gateway_role(const api::Cluster& cluster) {
  const auto& name = cluster.meta.key.name;
  std::vector<std::string> pools;
  pools.reserve(cluster.spec.jobs.size());
  for (const auto& job : cluster.spec.jobs) pools.push_back(topology::pool_name(name, job.name));
  auto object = gateway_object(kube::roles, cluster);
  object["rules"] = Json::array({may_read("", "configmaps", {topology::membership_name(name)}),
                                 may_read("tensor-operator.dev", "tensorclusters", {name}),
                                 may_read("tensor-operator.dev", "tensorpools", pools)});
  return object;
}

Json gateway_role_binding(const api::Cluster& cluster) {
  const auto name = topology::gateway_name(cluster.meta.key.name);
  auto object = gateway_object(kube::role_bindings, cluster);
  object["roleRef"] = {{"apiGroup", "rbac.authorization.k8s.io"}, {"kind", "Role"}, {"name", name}};
  object["subjects"].push_back(
      {{"kind", "ServiceAccount"}, {"name", name}, {"namespace", cluster.meta.key.ns}});
  return object;
}

Json gateway_service(const api::Cluster& cluster) {
  auto object = gateway_object(kube::services, cluster);
  auto& spec = object["spec"];
  spec["type"] = "ClusterIP";
  spec["selector"] = gateway_labels(cluster);
  for (const auto& [name, port] : {std::pair("gateway", topology::gateway_port),
                                   std::pair("metrics", topology::metrics_port)}) {
    spec["ports"].push_back({{"name", name}, {"port", port}, {"targetPort", port}});
  }
  return object;
}

Json gateway_deployment(const api::Cluster& cluster, const Settings& settings) {
  const auto pin = gateway_pin(cluster, settings);
  auto object = gateway_object(kube::deployments, cluster);
  auto& spec = object["spec"];
  spec["replicas"] = 1;
  spec["revisionHistoryLimit"] = 1;
  // Two gateways would each know of only some clients' work.
  spec["strategy"]["type"] = "Recreate";
  spec["selector"]["matchLabels"] = gateway_labels(cluster);
  auto& pod = spec["template"];
  pod["metadata"]["labels"] = gateway_labels(cluster);
  pod["metadata"]["annotations"]["tensor-operator.dev/settings"] = pin.settings_hash;
  pod["spec"] = {{"serviceAccountName", topology::gateway_name(cluster.meta.key.name)},
                 {"enableServiceLinks", false},
                 {"terminationGracePeriodSeconds", 5},
                 {"containers", Json::array({gateway_container(cluster, pin.image)})}};
  if (!settings.image_pull_secret.empty()) {
    pod["spec"]["imagePullSecrets"].push_back(Json{{"name", settings.image_pull_secret}});
  }
  return object;
}

}  // namespace tensor
