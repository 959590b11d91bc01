#include "domain/view/pod.hpp"

#include <fmt/format.h>

#include "domain/api/cluster.hpp"
#include "lib/support/hash.hpp"
#include "lib/support/json.hpp"
#include "lib/support/text.hpp"

namespace tensor {
namespace {

constexpr std::size_t max_message_bytes = 600;

const Json& find_by(const Json::array_t& items, std::string_view field, std::string_view value) {
  static const Json absent;
  for (const auto& item : items) {
    if (text_at(item, {field}) == value) return item;
  }
  return absent;
}

std::string with_detail(const std::string& summary, const std::string& detail) {
  return detail.empty() ? summary : summary + ": " + detail;
}

std::string reason_and_message(const Json& state) {
  return with_detail(text_at(state, {"reason"}),
                     head(text_at(state, {"message"}), max_message_bytes));
}

Exit read_exit(const Json& terminated) {
  const auto reason = text_at(terminated, {"reason"});
  auto message = tail(trim(text_at(terminated, {"message"})), max_message_bytes);
  if (reason != "Error" && reason != "Completed") message = with_detail(reason, message);
  return {int_at(terminated, {"exitCode"}).value_or(0), message,
          time_at(terminated, {"finishedAt"}).value_or(Time())};
}

// Returns what is wrong with a container, or "" if it is well or is merely starting.
std::string container_error(const Json& container, bool is_init) {
  const auto name = text_at(container, {"name"});
  const auto describe = [&](const Json& terminated) {
    const auto exit = read_exit(terminated);
    return with_detail(fmt::format("container {} exited with code {}", name, exit.code),
                       exit.message);
  };
  if (const auto& now = at(container, {"state", "terminated"}); now.is_object()) {
    return is_init && int_at(now, {"exitCode"}) == 0 ? "" : describe(now);
  }
  const auto& waiting = at(container, {"state", "waiting"});
  const auto reason = text_at(waiting, {"reason"});
  const auto& last = at(container, {"lastState", "terminated"});
  if (reason == "CrashLoopBackOff") return "CrashLoopBackOff: " + describe(last);
  if (!reason.empty() && reason != "ContainerCreating" && reason != "PodInitializing") {
    return reason_and_message(waiting);
  }
  return last.is_object() && !flag_at(container, {"ready"}) ? describe(last) : "";
}

void read_problem(const Json& status, Pod& pod) {
  for (const bool is_init : {true, false}) {
    for (const auto& container :
         items_at(status, {is_init ? "initContainerStatuses" : "containerStatuses"})) {
      if (pod.problem.empty()) pod.problem = container_error(container, is_init);
    }
  }
  if (text_at(status, {"phase"}) == "Failed" && status.contains("reason")) {
    pod.problem = reason_and_message(status);
  }
  pod.failing = !pod.problem.empty();
  const auto& scheduled = find_by(items_at(status, {"conditions"}), "type", "PodScheduled");
  if (!pod.failing && text_at(scheduled, {"status"}) == "False") {
    pod.problem = reason_and_message(scheduled);
    pod.unschedulable = text_at(scheduled, {"reason"}) == "Unschedulable";
  }
}

void read_status(const Json& object, Pod& pod) {
  const auto& status = at(object, {"status"});
  const auto& conditions = items_at(status, {"conditions"});
  const auto& ready = find_by(conditions, "type", "Ready");
  const auto& task =
      find_by(items_at(status, {"containerStatuses"}), "name", topology::main_container);
  const auto phase = text_at(status, {"phase"});
  pod.ip = text_at(status, {"podIP"});
  if (pod.is_gateway) pod.node_ip = text_at(status, {"hostIP"});
  pod.pending = phase == "Pending";
  pod.ready = text_at(ready, {"status"}) == "True";
  pod.ready_since = time_at(ready, {"lastTransitionTime"}).value_or(pod.meta.created);
  pod.scheduled =
      time_at(find_by(conditions, "type", "PodScheduled"), {"lastTransitionTime"}).value_or(Time());
  pod.running = pod.ready || at(task, {"state", "running"}).is_object();
  pod.restarts = int_at(task, {"restartCount"}).value_or(0);
  if (!pod.ready) read_problem(status, pod);

  // A sidecar keeps a pod Running after its task has ended.
  const auto& terminated = at(task, {"state", "terminated"});
  const bool over = phase == "Failed" || phase == "Succeeded";
  if (terminated.is_object() && (over || text_at(object, {"spec", "restartPolicy"}) == "Never")) {
    pod.exit = read_exit(terminated);
  } else if (over) {
    pod.exit = {phase == "Failed" ? 1 : 0, pod.problem, pod.ready_since};
  }
  if (pod.exit) {
    // This asks the containers, because the pod's phase lags behind them.
    for (const auto& container : items_at(status, {"containerStatuses"})) {
      pod.sidecars_running |= !over && at(container, {"state", "running"}).is_object();
    }
    const bool turned_away = phase == "Failed" && status.contains("reason") && task.is_null();
    pod.exit->disrupted = turned_away || text_at(find_by(conditions, "type", "DisruptionTarget"),
                                                 {"status"}) == "True";
  }
}

void read_queueing(const Json& object, Pod& pod) {
  const auto& labels = at(object, {"metadata", "labels"});
  const auto& annotations = at(object, {"metadata", "annotations"});
  pod.queue = text_at(labels, {api::queue_label});
  pod.gang = text_at(labels, {kueue_group_label});
  pod.gang_size =
      static_cast<int>(parse_integer(text_at(annotations, {kueue_size_annotation})).value_or(0));
  pod.left_gang = text_at(annotations, {kueue_role_annotation}) == finished_role;
  pod.gang_closed = annotations.contains(kueue_retry_annotation);
  for (const auto& finalizer : items_at(object, {"metadata", "finalizers"})) {
    pod.held_by_kueue |= finalizer == kueue_managed;
  }
  if (!pod.node.empty() || pod.exit) return;
  const auto& gates = items_at(object, {"spec", "schedulingGates"});
  const auto group =
      text_at(annotations, {volcano_group_annotation}, text_at(labels, {plugins_group_label}));
  const auto queue = gates.empty() ? text_at(annotations, {volcano_queue_annotation}) : pod.queue;
  if (gates.empty() && group.empty()) return;
  const auto place = !queue.empty()  ? "in the queue " + queue
                     : gates.empty() ? "for room for its pod group"
                                     : "behind the scheduling gate " + text_at(gates[0], {"name"});
  // Volcano calls a pod Schedulable that would fit alone, which hides why it waits.
  if (pod.problem.starts_with("Schedulable")) pod.problem = "others in its gang are Unschedulable";
  pod.problem = with_detail("waiting " + place, gates.empty() ? pod.problem : "");
  pod.queued = true;
  pod.gated_by_kueue = !gates.empty() && labels.contains(kueue_managed);
  pod.unschedulable = false;
}

// Returns a task's request. For a Native task, that is its container's. For a Custom one, as for an
// HPA, it is the pod-level request, or else the sum over its containers and native sidecars.
std::optional<api::Milli> requested(const Json& object, bool native, std::string_view resource) {
  const auto request_of = [&](const Json& part) {
    return api::read_quantity(at(part, {"resources", "requests", resource}));
  };
  const auto whole = request_of(at(object, {"spec"}));
  if (const auto own = request_of(task_container(object)); native && own) return own;
  if (native || whole) return whole;
  api::Milli total = 0;
  for (const bool is_init : {false, true}) {
    for (const auto& container :
         items_at(object, {"spec", is_init ? "initContainers" : "containers"})) {
      if (is_init && text_at(container, {"restartPolicy"}) != "Always") continue;
      const auto request = request_of(container);
      if (!request || __builtin_add_overflow(total, *request, &total)) return std::nullopt;
    }
  }
  return total;
}

}  // namespace

const Json& task_container(const Json& pod) {
  return find_by(items_at(pod, {"spec", "containers"}), "name", topology::main_container);
}

std::vector<std::string> lasting_mounts(const Json& pod) {
  std::vector<std::string> paths;
  for (const auto& mount : items_at(task_container(pod), {"volumeMounts"})) {
    const auto name = text_at(mount, {"name"});
    const auto& volume = find_by(items_at(pod, {"spec", "volumes"}), "name", name);
    // A volume that has only a name is an emptyDir.
    const bool ends_with_pod =
        volume.size() < 2 || volume.contains("emptyDir") || volume.contains("ephemeral");
    if (!ends_with_pod && name != tls_volume) paths.push_back(text_at(mount, {"mountPath"}));
  }
  return paths;
}

MetricsEndpoint metrics_endpoint(const Json& pod) {
  MetricsEndpoint endpoint;
  for (const auto& container : items_at(pod, {"spec", "containers"})) {
    const auto& port = find_by(items_at(container, {"ports"}), "name", "metrics");
    endpoint.port = int_at(port, {"containerPort"}).value_or(endpoint.port);
  }
  const auto& annotations = at(pod, {"metadata", "annotations"});
  const auto ours = text_at(annotations, {metrics_annotation});
  const auto slash = ours.find('/');
  const bool has_ours = slash != ours.npos;
  const auto port =
      parse_integer(has_ours ? ours.substr(0, slash) : text_at(annotations, {"prometheus.io/port"}))
          .value_or(0);
  if (port > 0 && port < 65536) endpoint.port = static_cast<int>(port);
  const auto annotated =
      has_ours ? ours.substr(slash) : text_at(annotations, {"prometheus.io/path"});
  if (annotated.empty()) return endpoint;
  endpoint.path = annotated.starts_with('/') ? "" : "/";
  for (const char& c : annotated) {
    // Only what would break the request's line is encoded.
    endpoint.path += c > ' ' && c <= '~' && c != '#' ? std::string(1, c) : percent_encode({&c, 1});
  }
  return endpoint;
}

bool MetricsEndpoint::may_leave_pod() const {
  return path.find("..") != path.npos || lower_case(path).find("%2e") != path.npos;
}

Pod parse_pod(const Json& object) {
  const auto& labels = at(object, {"metadata", "labels"});
  const auto& annotations = at(object, {"metadata", "annotations"});
  Pod pod{.meta = kube::parse_meta(object), .cluster = text_at(object, {"spec", "subdomain"})};
  pod.is_gateway = pod.cluster.empty() && text_at(labels, {topology::component_label}) == "gateway";
  if (pod.is_gateway) pod.cluster = text_at(labels, {topology::cluster_label});
  const auto& name = pod.meta.key.name;
  const auto index = name.substr(name.rfind('-') + 1);
  if (index.size() < 10) pod.index = static_cast<int>(parse_integer(index).value_or(-1));
  pod.revision =
      text_at(annotations, {revision_annotation}, text_at(labels, {topology::revision_label}));
  pod.group = text_at(annotations, {group_annotation});
  pod.native = text_at(annotations, {runtime_annotation}) != "Custom";
  pod.labels_intact = text_at(labels, {topology::cluster_label}) == pod.cluster &&
                      topology::pod_name(pod.cluster, {text_at(labels, {topology::job_label}),
                                                       pod.index}) == name &&
                      text_at(labels, {topology::component_label}) == "task" &&
                      text_at(labels, {topology::index_label}) == index &&
                      text_at(labels, {topology::revision_label}) == pod.revision;
  if (pod.native) {
    const auto& variables = items_at(task_container(object), {"env"});
    const auto server_def = text_at(find_by(variables, "name", "TENSOR_SERVER_DEF"), {"value"});
    pod.encrypted = server_def.find(topology::tls_protocol) != server_def.npos;
    pod.volumes = lasting_mounts(object);
  }
  pod.node = text_at(object, {"spec", "nodeName"});
  read_status(object, pod);
  read_queueing(object, pod);

  pod.drain_deadline = time_at(annotations, {drain_annotation});
  pod.force_deleted = int_at(object, {"metadata", "deletionGracePeriodSeconds"}) == 0;
  pod.awaits_peers =
      pod.pending &&
      !find_by(items_at(object, {"spec", "initContainers"}), "name", await_peers_container).empty();
  if (pod.awaits_peers) pod.peers_hash = short_hash(text_at(annotations, {peers_annotation}));
  pod.cpu_request = requested(object, pod.native, "cpu");
  pod.memory_request = requested(object, pod.native, "memory");
  if (!pod.native) pod.metrics = metrics_endpoint(object);
  return pod;
}

}  // namespace tensor
