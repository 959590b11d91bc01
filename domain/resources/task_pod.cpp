#include <algorithm>

#include <fmt/format.h>

#include "domain/resources/objects.hpp"
#include "domain/topology/server_def.hpp"
#include "domain/topology/tf_config.hpp"
#include "domain/view/group.hpp"
#include "lib/support/files.hpp"
#include "lib/support/json.hpp"
#include "lib/support/text.hpp"

namespace tensor {
namespace {

constexpr int nonroot_user = 65532;

// The schema leaves the template opaque, so each part that we extend is checked here.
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

Json& mapping(Json& parent, const char* key, std::string_view where) {
  return part(parent, key, Json::object(), where);
}

Json& list(Json& parent, const char* key, std::string_view where) {
  return part(parent, key, Json::array(), where);
}

constexpr std::string_view in_spec = "spec.";
constexpr std::string_view in_container = "spec.containers[tensorflow].";

bool lists(const Json& items, const char* field, const Json& value) {
  return std::any_of(items.begin(), items.end(),
                     [&](const Json& item) { return at(item, {field}) == value; });
}

void fill_in(Json& object, const Json& defaults) {
  for (const auto& [key, value] : members_at(defaults, {})) object.emplace(key, value);
}

// Our variable replaces any of the user's, and stands first so that theirs can refer to it.
void set_variable(Json& container, const std::string& name, const char* field, Json value) {
  auto& variables = list(container, "env", in_container).get_ref<Json::array_t&>();
  std::erase_if(variables, [&](const Json& each) { return text_at(each, {"name"}) == name; });
  variables.insert(variables.begin(), Json{{"name", name}, {field, std::move(value)}});
}

void add_port(Json& container, const char* name, int port) {
  auto& ports = list(container, "ports", in_container);
  if (lists(ports, "name", name) || lists(ports, "containerPort", port)) return;
  ports.push_back({{"name", name}, {"containerPort", port}});
}

void add_pull_secret(Json& spec, const Settings& settings) {
  const auto& name = settings.image_pull_secret;
  if (name.empty()) return;
  auto& secrets = list(spec, "imagePullSecrets", in_spec);
  if (!lists(secrets, "name", name)) secrets.push_back(Json{{"name", name}});
}

Json& find_or_add_container(Json& spec, api::Runtime runtime) {
  auto& containers = list(spec, "containers", in_spec);
  for (auto& container : containers) {
    if (text_at(container, {"name"}) == topology::main_container) return container;
  }
  if (runtime == api::Runtime::Custom) {
    throw InputError("template.spec.containers needs a container named tensorflow");
  }
  return *containers.insert(containers.begin(), Json{{"name", topology::main_container}});
}

// Fills in what the `restricted` level needs, wherever the user has not chosen otherwise.
void restrict(const Json& spec, Json& container, bool own_image) {
  auto& context = mapping(container, "securityContext", in_container);
  const auto& pod_context = at(spec, {"securityContext"});
  auto defaults = restricted_security_context();
  if (own_image) defaults["runAsUser"] = nonroot_user;  // Our image names that user itself.
  for (const auto& [key, value] : members_at(pod_context, {})) defaults.erase(key);
  for (const auto* chosen : {&std::as_const(context), &pod_context}) {
    if (int_at(*chosen, {"runAsUser"}) == 0) defaults.erase("runAsNonRoot");
    if (!flag_at(*chosen, {"runAsNonRoot"}, true)) defaults.erase("runAsUser");
  }
  if (flag_at(context, {"privileged"})) defaults.erase("allowPrivilegeEscalation");
  fill_in(context, defaults);
}

void make_native(Json& spec, Json& container, const api::Cluster& cluster,
                 const RevisionSpec& revision_spec, const topology::TaskId& task,
                 const Settings& settings) {
  fill_in(container, health_probes());
  restrict(spec, container, revision_spec.worker_image.empty());
  if (!revision_spec.worker_image.empty()) {
    container["image"] = revision_spec.worker_image;
    add_pull_secret(spec, settings);
  }
  fill_in(spec, {{"automountServiceAccountToken", false}, {"enableServiceLinks", false}});
  add_port(container, "metrics", topology::metrics_port);

  std::vector<std::string> jobs;
  for (const auto& job : cluster.spec.jobs) {
    if (job.runtime == api::Runtime::Native || job.name == task.job) jobs.push_back(job.name);
  }
  set_variable(container, "TENSOR_JOBS", "value", join(jobs, ","));
  set_variable(container, "TENSOR_CPU_LIMIT_MILLICORES", "valueFrom",
               {{"resourceFieldRef", {{"resource", "limits.cpu"}, {"divisor", "1m"}}}});
  set_variable(container, "TENSOR_SERVER_DEF", "value",
               topology::server_def(settings.addressing(cluster), task));

  if (auto& mounts = list(container, "volumeMounts", in_container);
      !lists(mounts, "mountPath", "/tmp")) {
    mounts.push_back({{"name", "tensor-tmp"}, {"mountPath", "/tmp"}});
    list(spec, "volumes", in_spec)
        .push_back({{"name", "tensor-tmp"}, {"emptyDir", Json::object()}});
  }
}

void await_peers(Json& spec, const topology::Addressing& addressing, const Settings& settings) {
  auto container = parse_json(R"({
    "volumeMounts": [{"name": "tensor-peers", "mountPath": "/etc/tensor-peers"}],
    "resources": {"requests": {"cpu": "10m", "memory": "32Mi"},
                  "limits": {"cpu": "200m", "memory": "64Mi"}},
    "terminationMessagePolicy": "FallbackToLogsOnError"})");
  container["name"] = await_peers_container;
  container["image"] = settings.image;
  container["args"] =
      Json::array({"await-peers", "/etc/tensor-peers/peers", addressing.subdomain()});
  container["securityContext"] = restricted_security_context();
  list(spec, "initContainers", in_spec).push_back(std::move(container));

  Json file{{"path", "peers"}};
  file["fieldRef"]["fieldPath"] = fmt::format("metadata.annotations['{}']", peers_annotation);
  Json volume{{"name", "tensor-peers"}};
  volume["downwardAPI"]["items"].push_back(std::move(file));
  list(spec, "volumes", in_spec).push_back(std::move(volume));
  add_pull_secret(spec, settings);
}

void make_custom(Json& spec, Json& container, const ClusterView& view, const api::Job& job,
                 const topology::TaskId& task, const Settings& settings) {
  const auto addressing = settings.addressing(*view.cluster);
  auto config = topology::tf_config(addressing, listed_jobs(view, job), task);
  // The longest index is assumed, so that a job is refused whole or not at all.
  if (config.size() - std::to_string(task.index).size() + 4 > topology::max_tf_config_bytes) {
    throw InputError(fmt::format(
        "TF_CONFIG would take {} KiB, and a variable holds 128; set elastic: true on the job {}, "
        "or use fewer tasks or shorter names",
        config.size() / 1024 + 1, job.name));
  }
  set_variable(container, "TF_CONFIG", "value", std::move(config));
  const auto peers = awaited_tasks(view, job);
  if (std::ranges::any_of(peers, [&](const auto& peer) { return peer != task; })) {
    await_peers(spec, addressing, settings);
  }
  // In a run, the operator must see and count each exit.
  if (view.cluster->spec.run) spec["restartPolicy"] = "Never";
}

}  // namespace

Json pod_labels(const api::PoolSpec& pool, int index, const std::string& revision) {
  auto labels = pool_labels(pool);
  labels[topology::component_label] = "task";
  labels[topology::index_label] = std::to_string(index);
  labels[topology::revision_label] = revision;
  return labels;
}

Json task_pod(const ClusterView& view, const api::Job& job, const RevisionSpec& revision_spec,
              int index, const Settings& settings) {
  const auto& cluster = *view.cluster;
  const auto& pool = *view.pool(job.name);
  const topology::TaskId task{job.name, index};
  const auto revision = revision_spec.hash();

  auto pod = parse_json(revision_spec.pod_template);
  auto& metadata = mapping(pod, "metadata", "");
  mapping(metadata, "labels", "metadata.").update(pod_labels(pool.spec, index, revision));
  auto& annotations = mapping(metadata, "annotations", "metadata.");
  for (const char* ours : {group_annotation, drain_annotation, peers_annotation}) {
    annotations.erase(ours);  // A template may have been copied from a live pod.
  }
  annotations[revision_annotation] = revision;
  annotations[runtime_annotation] = api::to_string(revision_spec.runtime);
  annotations.emplace("kubectl.kubernetes.io/default-container", topology::main_container);
  if (!job.elastic) annotations[group_annotation] = group_of(view, job).key;
  pod.merge_patch(owned_object(kube::pods, topology::pod_name(pool.spec.cluster, task), pool));

  auto& spec = mapping(pod, "spec", "");
  spec["hostname"] = topology::hostname(task);
  spec["subdomain"] = cluster.meta.key.name;
  spec.emplace("terminationGracePeriodSeconds", std::max(job.drain, Seconds(1)).count());
  auto& container = find_or_add_container(spec, revision_spec.runtime);
  container.emplace("terminationMessagePolicy", "FallbackToLogsOnError");
  add_port(container, "tensorflow", cluster.spec.port);
  if (revision_spec.runtime == api::Runtime::Native) {
    make_native(spec, container, cluster, revision_spec, task, settings);
  } else {
    make_custom(spec, container, view, job, task, settings);
  }
  return pod;
}

bool wastes_gpu(const RevisionSpec& revision_spec) {
  if (revision_spec.worker_image.empty()) return false;
  const auto pod = parse_json(revision_spec.pod_template);
  for (const char* kind : {"limits", "requests"}) {
    for (const auto& [resource, amount] : members_at(task_container(pod), {"resources", kind})) {
      const bool is_gpu =
          resource.find("gpu") != resource.npos || resource.starts_with("nvidia.com/");
      if (is_gpu && api::read_quantity(amount) > 0) return true;
    }
  }
  return false;
}

}  // namespace tensor
