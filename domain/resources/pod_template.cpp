#include "domain/resources/pod_template.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "domain/topology/names.hpp"
#include "domain/view/pod.hpp"
#include "lib/support/input_error.hpp"
#include "lib/support/json.hpp"
#include "lib/tls/identity.hpp"

namespace tensor::pod_template {
namespace {

Json& part(Json& parent, const char* key, Json empty, std::string_view where) {
  auto& child = parent[key];
  if (child.is_null()) return child = std::move(empty);
  const bool fits = child.type() == empty.type() &&
                    (!child.is_array() || std::all_of(child.begin(), child.end(),
                                                      [](auto& item) { return item.is_object(); }));
  if (!fits) {
    throw InputError(fmt::format("template.{}{} must be a {}", where, key,
                                 empty.is_array() ? "list of mappings" : "mapping"));
  }
  return child;
}

}  // namespace

Json& mapping(Json& parent, const char* key, std::string_view where) {
  return part(parent, key, Json::object(), where);
}

Json& list(Json& parent, const char* key, std::string_view where) {
  return part(parent, key, Json::array(), where);
}

std::string inside(const Json& container) {
  return "spec.containers[" + text_at(container, {"name"}) + "].";
}

bool lists(const Json& items, const char* field, const Json& value) {
  return std::any_of(items.begin(), items.end(),
                     [&](const Json& item) { return at(item, {field}) == value; });
}

void fill_in(Json& object, const Json& defaults) {
  for (const auto& [key, value] : members_at(defaults, {})) object.emplace(key, value);
}

Json& container_named(Json& spec, const char* name) {
  auto& containers = list(spec, "containers", in_spec);
  for (auto& container : containers) {
    if (text_at(container, {"name"}) == name) return container;
  }
  return *containers.insert(containers.begin(), Json{{"name", name}});
}

void set_variable(Json& container, const std::string& name, const char* field, Json value) {
  auto& variables = list(container, "env", inside(container)).get_ref<Json::array_t&>();
  std::erase_if(variables, [&](const Json& each) { return text_at(each, {"name"}) == name; });
  variables.insert(variables.begin(), Json{{"name", name}, {field, std::move(value)}});
}

void add_port(Json& container, const char* name, int port) {
  auto& ports = list(container, "ports", inside(container));
  if (lists(ports, "name", name) || lists(ports, "containerPort", port)) return;
  ports.push_back({{"name", name}, {"containerPort", port}});
}

void add_pull_secret(Json& spec, const std::string& name) {
  if (name.empty()) return;
  auto& secrets = list(spec, "imagePullSecrets", in_spec);
  if (!lists(secrets, "name", name)) secrets.push_back(Json{{"name", name}});
}

void keep_to_our_architecture(Json& spec) {
  mapping(spec, "nodeSelector", in_spec).emplace("kubernetes.io/arch", "amd64");
}

void mount_tls(Json& spec, Json& container, const std::string& secret) {
  Json volume{{"name", tls_volume}, {"secret", {{"secretName", secret}}}};
  // With the keys listed, the kubelet keeps the last whole set if one goes missing.
  for (const char* file : {tls::ca_file, tls::certificate_file, tls::key_file}) {
    volume["secret"]["items"].push_back({{"key", file}, {"path", file}});
  }
  if (auto& volumes = list(spec, "volumes", in_spec); !lists(volumes, "name", tls_volume)) {
    volumes.push_back(std::move(volume));
  } else {
    throw InputError("template.spec.volumes must leave the name tensor-tls to spec.tls");
  }
  list(container, "volumeMounts", inside(container))
      .push_back({{"name", tls_volume}, {"mountPath", topology::tls_folder}, {"readOnly", true}});
  set_variable(container, "TENSOR_TLS_DIR", "value", topology::tls_folder);
}

void add_health_probes(Json& container) {
  // A worker or a gateway under full load answers slowly, and must not be taken for dead.
  static const auto probes = parse_json(R"({
    "readinessProbe": {"httpGet": {"path": "/readyz", "port": 9090},
                       "periodSeconds": 1, "timeoutSeconds": 3, "failureThreshold": 10},
    "livenessProbe": {"httpGet": {"path": "/healthz", "port": 9090},
                      "timeoutSeconds": 5, "failureThreshold": 6}})");
  fill_in(container, probes);
}

void restrict(const Json& spec, Json& container, bool own_image) {
  auto& context = mapping(container, "securityContext", inside(container));
  const auto& pod_context = at(spec, {"securityContext"});
  Json defaults{{"allowPrivilegeEscalation", false},
                {"capabilities", {{"drop", Json::array({"ALL"})}}},
                {"readOnlyRootFilesystem", true},
                {"runAsNonRoot", true},
                {"seccompProfile", {{"type", "RuntimeDefault"}}}};
  if (own_image) defaults["runAsUser"] = nonroot_user;
  for (const auto& [key, value] : members_at(pod_context, {})) defaults.erase(key);
  for (const auto* chosen : {&std::as_const(context), &pod_context}) {
    if (int_at(*chosen, {"runAsUser"}) == 0) defaults.erase("runAsNonRoot");
    if (!flag_at(*chosen, {"runAsNonRoot"}, true)) defaults.erase("runAsUser");
  }
  if (flag_at(context, {"privileged"})) defaults.erase("allowPrivilegeEscalation");
  fill_in(context, defaults);
}

}  // namespace tensor::pod_template
