// Builds a task's pod from its job's template. These pure functions are declared in objects.hpp.

#include <algorithm>

#include <fmt/format.h>

#include "domain/resources/objects.hpp"
#include "domain/resources/pod_template.hpp"
#include "domain/resources/scheduling.hpp"
#include "domain/topology/server_def.hpp"
#include "domain/topology/site_endpoint.hpp"
#include "domain/topology/tf_config.hpp"
#include "domain/view/group.hpp"
#include "lib/support/input_error.hpp"
#include "lib/support/json.hpp"
#include "lib/support/text.hpp"

namespace tensor {
namespace {

using namespace pod_template;

void make_native(Json& spec, Json& container, const api::Cluster& cluster,
                 const RevisionSpec& revision_spec, const topology::TaskId& task,
                 const Settings& settings) {
  add_health_probes(container);
  restrict(spec, container, revision_spec.worker_image.empty());
  if (!revision_spec.worker_image.empty()) {
    container["image"] = revision_spec.worker_image;
    add_pull_secret(spec, settings.image_pull_secret);
    keep_to_our_architecture(spec);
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
  // These are set for any cluster that could join a federation, so that joining restarts nobody.
  if (cluster.spec.tls.enabled) {
    set_variable(container, "TENSOR_GATEWAY", "value",
                 host_port(settings.addressing(cluster).gateway_host(), topology::gateway_port));
    set_variable(container, "TENSOR_SITE_ID", "value", topology::site_id(cluster.meta.uid));
  }

  if (auto& mounts = list(container, "volumeMounts", inside(container));
      !lists(mounts, "mountPath", "/tmp")) {
    mounts.push_back({{"name", "tensor-tmp"}, {"mountPath", "/tmp"}});
    list(spec, "volumes", in_spec)
        .push_back({{"name", "tensor-tmp"}, {"emptyDir", Json::object()}});
  }
}

// Copies the task's resources for the init container. It runs alone, so they cost nothing more, and
// they fit any LimitRange or quota that the task fits, and keep the pod's class of service.
Json amounts_of(const Json& task) {
  auto resources = Json::object();
  for (const char* kind : {"requests", "limits"}) {
    for (const char* resource : {"cpu", "memory", "ephemeral-storage"}) {
      const auto& amount = at(task, {"resources", kind, resource});
      if (!amount.is_null()) resources[kind][resource] = amount;
    }
  }
  return resources;
}

void await_peers(Json& spec, const Json& task, const topology::Addressing& addressing,
                 const Settings& settings) {
  auto container = parse_json(R"({
    "volumeMounts": [{"name": "tensor-peers", "mountPath": "/etc/tensor-peers"}],
    "terminationMessagePolicy": "FallbackToLogsOnError"})");
  container["name"] = await_peers_container;
  container["image"] = settings.image;
  container["args"] =
      Json::array({"await-peers", "/etc/tensor-peers/peers", addressing.subdomain()});
  container["resources"] = amounts_of(task);
  // The pod may name root and also forbid it, if each of the user's containers has another user.
  if (int_at(spec, {"securityContext", "runAsUser"}) == 0) {
    container["securityContext"] = {{"runAsUser", nonroot_user}, {"runAsNonRoot", true}};
  }
  restrict(spec, container);
  list(spec, "initContainers", in_spec).push_back(std::move(container));

  Json file{{"path", "peers"}};
  file["fieldRef"]["fieldPath"] = fmt::format("metadata.annotations['{}']", peers_annotation);
  Json volume{{"name", "tensor-peers"}};
  volume["downwardAPI"]["items"].push_back(std::move(file));
  list(spec, "volumes", in_spec).push_back(std::move(volume));
  add_pull_secret(spec, settings.image_pull_secret);
  keep_to_our_architecture(spec);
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
    await_peers(spec, container, addressing, settings);
  }
  // In a run, the operator must see and count each exit.
  if (view.cluster->spec.run) spec["restartPolicy"] = "Never";
}

// Tells node autoscalers whether they may evict the pod. They would otherwise evict `ps` or a whole
// group to save a node, and yet keep a node for an elastic worker's emptyDir.
void advise_node_autoscalers(Json& annotations, const api::Job& job) {
  const bool evictable = job.elastic && job.name != topology::ps_job;
  annotations.emplace("cluster-autoscaler.kubernetes.io/safe-to-evict",
                      evictable ? "true" : "false");
  if (!evictable) annotations.emplace("karpenter.sh/do-not-disrupt", "true");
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
  for (const char* ours :
       {group_annotation, drain_annotation, peers_annotation, metrics_annotation}) {
    annotations.erase(ours);  // A template may have been copied from a live pod.
  }
  annotations[revision_annotation] = revision;
  annotations[runtime_annotation] = api::to_string(revision_spec.runtime);
  annotations.emplace("kubectl.kubernetes.io/default-container", topology::main_container);
  if (!job.elastic) annotations[group_annotation] = group_of(view, job).key;
  advise_node_autoscalers(annotations, job);
  if (revision_spec.runtime == api::Runtime::Custom) {
    const auto [port, path] = metrics_endpoint(pod);
    annotations[metrics_annotation] = std::to_string(port) + path;
  }
  pod.merge_patch(owned_object(kube::pods, topology::pod_name(pool.spec.cluster, task), pool));

  auto& spec = mapping(pod, "spec", "");
  spec["hostname"] = topology::hostname(task);
  spec["subdomain"] = cluster.meta.key.name;
  spec.emplace("terminationGracePeriodSeconds", std::max(job.drain, Seconds(1)).count());
  // On the node's network, a pod would otherwise get the node's DNS, which knows no task.
  if (flag_at(spec, {"hostNetwork"})) spec.emplace("dnsPolicy", "ClusterFirstWithHostNet");
  if (revision_spec.runtime == api::Runtime::Custom &&
      !lists(list(spec, "containers", in_spec), "name", topology::main_container)) {
    throw InputError("template.spec.containers needs a container named tensorflow");
  }
  auto& container = container_named(spec, topology::main_container);
  container.emplace("terminationMessagePolicy", "FallbackToLogsOnError");
  add_port(container, "tensorflow", job.port.value_or(cluster.spec.port));
  add_scheduling(pod, view, job);
  if (cluster.spec.tls.enabled) mount_tls(spec, container, cluster.tls_secret());
  if (revision_spec.runtime == api::Runtime::Native) {
    make_native(spec, container, cluster, revision_spec, task, settings);
  } else {
    make_custom(spec, container, view, job, task, settings);
  }
  return pod;
}

bool drop_default_user(Json& pod, const RevisionSpec& revision_spec) {
  const auto written = parse_json(revision_spec.pod_template);
  if (at(task_container(written), {"securityContext"}).contains("runAsUser") ||
      !at(task_container(pod), {"securityContext"}).contains("runAsUser")) {
    return false;
  }
  container_named(pod["spec"], topology::main_container)["securityContext"].erase("runAsUser");
  return true;
}

}  // namespace tensor
