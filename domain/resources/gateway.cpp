#include "domain/resources/gateway.hpp"

#include <fmt/format.h>

#include "domain/resources/objects.hpp"
#include "domain/resources/pod_template.hpp"
#include "lib/support/hash.hpp"
#include "lib/support/input_error.hpp"
#include "lib/support/json.hpp"
#include "lib/support/version.hpp"

namespace tensor {
namespace {

using namespace pod_template;

constexpr const char* settings_annotation = "tensor-operator.dev/settings";
constexpr api::Milli mebibyte = api::Milli{1000} << 20;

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

// Returns the live pod's spec if it was made for these settings, and otherwise null.
Json live_pod(const GatewaySurroundings& around, const std::string& settings_hash) {
  const auto pod = at(parse_json(around.deployment), {"spec", "template"});
  const bool same = text_at(pod, {"metadata", "annotations", settings_annotation}) == settings_hash;
  return same ? at(pod, {"spec"}) : Json();
}

Json gateway_container_of(const Json& spec) {
  for (const auto& container : items_at(spec, {"containers"})) {
    if (text_at(container, {"name"}) == "gateway") return container;
  }
  return nullptr;
}

// Allows 768 KiB for each tunnel, which holds 256 KiB each way and 32 KiB for a replay at worst,
// and 256 MiB for the program and for the first 128 tunnels' replays of 1 MiB.
api::Milli memory_limit(const api::Gateway& gateway) {
  return mebibyte * std::max(512, 256 + (gateway.max_connections * 3 + 3) / 4);
}

Json default_resources(const api::Gateway& gateway, const LimitRanges& ranges) {
  const auto cpu = fit({10, 2000}, "cpu", ranges);
  const auto memory = fit({32 * mebibyte, memory_limit(gateway)}, "memory", ranges);
  const auto amounts = [](api::Milli cores, api::Milli thousandths) {
    const auto bytes = (thousandths + 999) / 1000;
    return Json{
        {"cpu", cores % 1000 == 0 ? fmt::format("{}", cores / 1000) : fmt::format("{}m", cores)},
        {"memory", thousandths % (1024 * mebibyte) == 0 ? fmt::format("{}Gi", bytes >> 30)
                   : thousandths % mebibyte == 0        ? fmt::format("{}Mi", bytes >> 20)
                                                        : fmt::format("{}", bytes)}};
  };
  return {{"requests", amounts(cpu.request, memory.request)},
          {"limits", amounts(cpu.limit, memory.limit)}};
}

void complete_container(Json& spec, Json& container, const api::Cluster& cluster) {
  const auto& gateway = cluster.spec.gateway;
  container["command"] = Json::array({"/usr/local/bin/tensor-gateway"});
  container["args"] =
      Json::array({"--cluster=" + cluster.meta.key.name, "--namespace=" + cluster.meta.key.ns,
                   fmt::format("--max-connections={}", gateway.max_connections),
                   fmt::format("--queue-length-limit={}", gateway.queue_length_limit)});
  if (cluster.spec.tls.enabled) {
    container["args"].push_back("--tls-secret=" + cluster.tls_secret());
    mount_tls(spec, container, cluster.tls_secret());
  }
  container.emplace("terminationMessagePolicy", "FallbackToLogsOnError");
  set_variable(container, "POD_IP", "valueFrom", {{"fieldRef", {{"fieldPath", "status.podIP"}}}});
  add_port(container, "gateway", topology::gateway_port);
  add_port(container, "metrics", topology::metrics_port);
  add_port(container, "keyed", topology::keyed_port);
  add_health_probes(container);
  restrict(spec, container);
}

// Hashes the settings whose change restarts the gateway.
std::string settings_hash(const api::Gateway& gateway, const Settings& settings) {
  return short_hash(fmt::format("{} {} {} {} {} {}", release_version(), settings.image,
                                gateway.max_connections, gateway.queue_length_limit,
                                gateway.restarted_at, gateway.pod_template));
}

// Puts the gateway in a pod group that is never complete, as Kueue has no opt-out of a default
// queue. Such a group gets no Workload, so the operator can take the pod back from the queue.
void keep_out_of_queues(Json& metadata, const api::Cluster& cluster) {
  if (metadata["labels"].contains(api::queue_label)) return;
  metadata["labels"][kueue_group_label] = topology::gateway_name(cluster.meta.key.name);
  metadata["annotations"][kueue_size_annotation] = "1000";
}

Json gateway_pod(const api::Cluster& cluster, const Settings& settings,
                 const GatewaySurroundings& around) {
  const auto hash = settings_hash(cluster.spec.gateway, settings);
  auto pod = parse_json(cluster.spec.gateway.pod_template);
  auto& metadata = mapping(pod, "metadata", "");
  mapping(metadata, "labels", "metadata.").update(gateway_labels(cluster));
  mapping(metadata, "annotations", "metadata.")[settings_annotation] = hash;
  keep_out_of_queues(metadata, cluster);
  auto& spec = mapping(pod, "spec", "");
  spec["serviceAccountName"] = topology::gateway_name(cluster.meta.key.name);
  spec.erase("subdomain");  // Having one is what marks a task's pod.
  fill_in(spec, {{"enableServiceLinks", false}, {"terminationGracePeriodSeconds", 5}});
  auto& container = container_named(spec, "gateway");
  if (container.emplace("image", settings.image).second) keep_to_our_architecture(spec);
  complete_container(spec, container, cluster);

  // A gateway that works is not restarted for a new pull secret or LimitRange alone.
  if (const auto live = around.available ? live_pod(around, hash) : Json(); live.is_object()) {
    container.emplace("resources", members_at(gateway_container_of(live), {"resources"}));
    if (live.contains("imagePullSecrets")) spec["imagePullSecrets"] = live["imagePullSecrets"];
  } else {
    container.emplace("resources", default_resources(cluster.spec.gateway, around.limit_ranges));
    add_pull_secret(spec, settings.image_pull_secret);
  }
  return pod;
}

}  // namespace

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

Json gateway_service(const api::Cluster& cluster, const Settings& settings) {
  auto object = gateway_object(kube::services, cluster);
  object["metadata"]["annotations"] = {
      {topology::driver_image_annotation, settings.driver_image},
      {topology::pull_secret_annotation, settings.image_pull_secret}};
  auto& spec = object["spec"];
  spec["type"] = "ClusterIP";
  spec["selector"] = gateway_labels(cluster);
  for (const auto& [name, port] :
       {std::pair("gateway", topology::gateway_port), std::pair("metrics", topology::metrics_port),
        std::pair("keyed", topology::keyed_port)}) {
    spec["ports"].push_back({{"name", name}, {"port", port}, {"targetPort", port}});
  }
  spec["ports"][0]["appProtocol"] = "tcp";  // Istio would otherwise answer CONNECT itself.
  return object;
}

Json site_service(const api::Cluster& cluster) {
  auto object = gateway_service(cluster, {});
  object["metadata"].erase("annotations");
  object["metadata"]["name"] = topology::site_name(cluster.meta.key.name);
  object["spec"]["type"] = cluster.spec.federation.value_or(api::Federation()).service_type;
  auto& ports = object["spec"]["ports"];
  ports.erase(ports.begin() + 1, ports.end());  // Other sites need only the first.
  return object;
}

Json site_network_policy(const api::Cluster& cluster) {
  auto object = gateway_object(kube::network_policies, cluster);
  object["metadata"]["name"] = topology::site_name(cluster.meta.key.name);
  auto& spec = object["spec"];
  spec["podSelector"]["matchLabels"] = gateway_labels(cluster);
  spec["policyTypes"].push_back("Ingress");
  spec["ingress"][0]["ports"][0] = {{"port", topology::gateway_port}, {"protocol", "TCP"}};
  return object;
}

Json gateway_deployment(const api::Cluster& cluster, const Settings& settings,
                        const GatewaySurroundings& around) {
  auto object = gateway_object(kube::deployments, cluster);
  auto& spec = object["spec"];
  spec["replicas"] = 1;
  spec["revisionHistoryLimit"] = 1;
  // Two gateways would each know of only some clients' work.
  spec["strategy"]["type"] = "Recreate";
  spec["selector"]["matchLabels"] = gateway_labels(cluster);
  try {
    spec["template"] = gateway_pod(cluster, settings, around);
  } catch (const InputError& error) {
    throw InputError(std::string("gateway.") + error.what());
  }
  return object;
}

}  // namespace tensor
