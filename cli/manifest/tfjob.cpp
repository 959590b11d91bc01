#include "cli/manifest/tfjob.hpp"

#include <algorithm>
#include <limits>

#include <fmt/format.h>

#include "cli/manifest/schema.hpp"
#include "domain/view/pod.hpp"
#include "lib/support/text.hpp"

namespace tensor::cli {
namespace {

using Names = std::vector<std::string>;

constexpr int default_port = 2222;
// The fields of runPolicy. Up to Kubeflow's operator 1.2, they stood directly under spec.
const Names policy_fields{"cleanPodPolicy", "ttlSecondsAfterFinished", "activeDeadlineSeconds",
                          "backoffLimit", "suspend"};

// To a TFJob, "" means the default.
bool is_blank(const Json& value) { return text_at(value, {}, "?").empty(); }

struct Role {
  std::string job;
  std::string pointer;
  const Json* spec;
};

class Converter {
 public:
  explicit Converter(const Manifest& tfjob)
      : tfjob_(tfjob), root_(tfjob.document.value), spec_(at(root_, {"spec"})) {}

  Imported run() {
    if (!text_at(root_, {"apiVersion"}).starts_with("kubeflow.org/")) {
      fail("/apiVersion", "must be kubeflow.org/v1");
    }
    name_the_rest(root_, "", {"apiVersion", "kind", "metadata", "spec"});
    auto known = policy_fields;
    known.insert(known.end(), {"tfReplicaSpecs", "successPolicy", "enableDynamicWorker",
                               "runPolicy", "schedulingPolicy"});
    name_the_rest(spec_, "/spec", known);
    convert_metadata();
    const auto roles = read_roles();
    for (const auto& role : roles) convert_role(role);
    convert_port(roles);
    convert_run_policy(roles);
    const bool is_nested = !at(spec_, {"runPolicy", "schedulingPolicy"}).is_null();
    convert_scheduling(is_nested ? "/spec/runPolicy/schedulingPolicy" : "/spec/schedulingPolicy",
                       roles);
    if (is_nested && spec_.contains("schedulingPolicy")) {
      warn("/spec/schedulingPolicy", "is not carried over: the one in runPolicy wins");
    }
    cluster_["spec"]["gateway"]["enabled"] = false;  // Only Native tasks need a gateway.
    check_result();
    return {std::move(cluster_), std::move(warnings_)};
  }

 private:
  [[noreturn]] void fail(const std::string& pointer, const std::string& message) const {
    throw InputError(tfjob_.describe({pointer, message}));
  }

  void warn(const std::string& pointer, const std::string& message) {
    warnings_.push_back({pointer, message});
  }

  // Copies a value, and remembers where it came from.
  void carry(const Json& value, const std::string& from, const std::string& to) {
    if (value.is_null()) return;
    cluster_[Json::json_pointer(to)] = value;
    origins_[to] = from;
  }

  void name_the_rest(const Json& mapping, const std::string& pointer, const Names& carried) {
    static const std::map<std::string, std::string> reasons{
        {"managedBy", "only tensor-operator runs a TensorCluster"},
        {"status", "the run starts afresh"}};
    if (!mapping.is_object() && !mapping.is_null()) fail(pointer, "must be a mapping");
    for (const auto& [key, value] : members_at(mapping, {})) {
      if (std::ranges::find(carried, key) != carried.end()) continue;
      warn(pointer + "/" + pointer_token(key),
           "is not carried over" +
               (reasons.contains(key) ? ": " + reasons.at(key) : suggestion(key, carried)));
    }
  }

  void convert_metadata() {
    const auto& metadata = at(root_, {"metadata"});
    const Names carried{"name", "generateName", "namespace", "labels", "annotations"};
    name_the_rest(metadata, "/metadata", carried);
    for (const auto& key : carried) {
      carry(at(metadata, {key}), "/metadata/" + key, "/metadata/" + key);
    }
    if (const char* applied = "kubectl.kubernetes.io/last-applied-configuration";
        at(metadata, {"annotations"}).contains(applied)) {
      cluster_["metadata"]["annotations"].erase(applied);
      warn("/metadata/annotations/" + pointer_token(applied), "is not carried over");
    }
  }

  std::vector<Role> read_roles() {
    const Names order{"chief", "master", "ps", "worker", "evaluator"};
    std::vector<Role> roles;
    for (const auto& [key, spec] : members_at(spec_, {"tfReplicaSpecs"})) {
      const Role role{lower_case(key), "/spec/tfReplicaSpecs/" + pointer_token(key), &spec};
      if (has(roles, role.job))
        fail(role.pointer, "this role is there twice, in other letter case");
      if (roles.size() == 16) fail(role.pointer, "a TensorCluster has at most 16 jobs");
      if (std::ranges::find(order, role.job) == order.end()) {
        warn(role.pointer, "is not a role that TensorFlow knows" + suggestion(role.job, order));
      }
      roles.push_back(role);
    }
    if (roles.empty()) {
      Names keys;
      for (const auto& [key, value] : members_at(spec_, {})) keys.push_back(key);
      const auto near = nearest("tfReplicaSpecs", keys);
      if (!near.empty() && near != "tfReplicaSpecs") {
        fail("/spec/" + pointer_token(near), "unknown field; did you mean tfReplicaSpecs?");
      }
      fail("/spec/tfReplicaSpecs", "must be a mapping with a role, such as Worker");
    }
    if (has(roles, "chief") && has(roles, "master")) {
      fail("/spec/tfReplicaSpecs", "may have Chief or Master, not both");
    }
    std::ranges::stable_sort(roles, {},
                             [&](const Role& role) { return std::ranges::find(order, role.job); });
    return roles;
  }

  static bool has(const std::vector<Role>& roles, const std::string& job) {
    return std::ranges::find(roles, job, &Role::job) != roles.end();
  }

  void convert_role(const Role& role) {
    const Names fields{"replicas", "restartPolicy", "template"};
    name_the_rest(*role.spec, role.pointer, fields);
    const auto to = fmt::format("/spec/jobs/{}", items_at(cluster_, {"spec", "jobs"}).size());
    carry({{"name", role.job}, {"runtime", "Custom"}, {"replicas", 1}, {"restartPolicy", "Never"}},
          role.pointer, to);
    for (const auto& field : fields) {
      const auto& value = at(*role.spec, {field});
      if (!is_blank(value)) carry(value, role.pointer + "/" + field, to + "/" + field);
    }
    check_template(at(*role.spec, {"template"}), role.pointer + "/template");

    const auto& dynamic = at(spec_, {"enableDynamicWorker"});
    if (!dynamic.is_null() && !dynamic.is_boolean()) {
      fail("/spec/enableDynamicWorker", "must be true or false");
    }
    if (role.job != "worker" || !flag_at(dynamic, {})) return;
    auto& job = cluster_[Json::json_pointer(to)];
    job["elastic"] = true;
    if (job["restartPolicy"] == "Never" || job["restartPolicy"] == "ExitCode") {
      job["restartPolicy"] = "OnFailure";
      warn(role.pointer + "/restartPolicy",
           "becomes OnFailure: enableDynamicWorker ignores a failed worker, and here one that is "
           "not restarted would fail the run");
    }
  }

  void check_template(const Json& pod, const std::string& pointer) {
    if (task_container(pod).is_null()) {
      fail(pointer + "/spec/containers", "needs a container named tensorflow");
    }
    for (const std::string field : {"hostname", "subdomain"}) {
      if (!at(pod, {"spec"}).contains(field)) continue;
      warn(pointer + "/spec/" + field, "is replaced by the task's own DNS name");
    }
    if (dump(pod).find("training.kubeflow.org/") != std::string::npos) {
      warn(pointer,
           "mentions training.kubeflow.org labels; pods now have tensor-operator.dev/cluster, /job "
           "and /index");
    }
  }

  static Json port_of(const Role& role) {
    const auto& container = task_container(at(*role.spec, {"template"}));
    for (const auto& port : items_at(container, {"ports"})) {
      if (text_at(port, {"name"}) == "tfjob-port") return at(port, {"containerPort"});
    }
    return default_port;
  }

  void convert_port(const std::vector<Role>& roles) {
    const auto first = port_of(roles.front());
    const bool shared =
        std::ranges::all_of(roles, [&](auto& role) { return port_of(role) == first; });
    for (std::size_t i = 0; i < roles.size(); ++i) {
      if (port_of(roles[i]) == default_port) continue;
      carry(port_of(roles[i]), roles[i].pointer + "/template/spec/containers",
            shared ? "/spec/port" : fmt::format("/spec/jobs/{}/port", i));
    }
  }

  void convert_run_policy(const std::vector<Role>& roles) {
    const auto& nested = at(spec_, {"runPolicy"});
    auto known = policy_fields;
    known.emplace_back("schedulingPolicy");
    name_the_rest(nested, "/spec/runPolicy", known);
    const bool old_layout =
        nested.is_null() &&
        std::ranges::any_of(policy_fields, [&](auto& field) { return spec_.contains(field); });
    // TFJob's defaults are not ours, so they are written out.
    auto& policy = cluster_["spec"]["runPolicy"];
    policy["cleanPodPolicy"] = old_layout ? "Running" : "None";
    int tasks = 0;
    for (const auto& job : items_at(cluster_, {"spec", "jobs"})) {
      tasks += std::clamp(int_at(job, {"replicas"}).value_or(0), 0, 2);
      if (job["restartPolicy"] != "Never") policy["backoffLimit"] = std::numeric_limits<int>::max();
    }
    if (tasks == 1)
      warn("/spec/tfReplicaSpecs", "a lone task gets TF_CONFIG too, unlike in a TFJob");

    for (const auto& field : policy_fields) {
      const auto to = (field == "suspend" ? "/spec/" : "/spec/runPolicy/") + field;
      carry(at(spec_, {field}), "/spec/" + field, to);
      carry(at(nested, {field}), "/spec/runPolicy/" + field, to);
      if (spec_.contains(field) && !at(nested, {field}).is_null()) {
        warn("/spec/" + field, "is not carried over: the one in runPolicy wins");
      }
    }
    if (has(roles, "evaluator") && policy["cleanPodPolicy"] != "None") {
      warn("/spec/tfReplicaSpecs",
           "as in a TFJob, the evaluator is stopped when training ends; if it exits by itself, set "
           "runPolicy.waitForEvaluator to let it finish");
    }
    const auto& success = at(spec_, {"successPolicy"});
    if (success == "AllWorkers" && (has(roles, "chief") || has(roles, "master"))) {
      warn("/spec/successPolicy", "is not carried over: a TFJob with a chief ignores it");
    } else if (!is_blank(success)) {
      carry(success, "/spec/successPolicy", "/spec/runPolicy/successPolicy");
    }
  }

  // Kubeflow's operator is told which gang scheduler to use by a flag, so a TFJob only hints at it.
  void convert_scheduling(const std::string& from, const std::vector<Role>& roles) {
    const Json::json_pointer place(from);
    const auto policy = root_.contains(place) ? root_.at(place) : Json();
    const std::map<std::string, std::string> fields{
        {"minAvailable", "minAvailable"},
        {"minResources", "minResources"},
        {"priorityClass", "priorityClassName"},
        {"queue", "queue"},
        {"scheduleTimeoutSeconds", "scheduleTimeoutSeconds"}};
    Names known;
    for (const auto& [theirs, ours] : fields) known.push_back(theirs);
    name_the_rest(policy, from, known);
    if (policy.is_null()) return;
    const auto scheduler = text_at(*roles[0].spec, {"template", "spec", "schedulerName"});
    const bool has_queue = !text_at(policy, {"queue"}).empty();
    const bool is_volcano = scheduler.empty()
                                ? has_queue || !policy.contains("scheduleTimeoutSeconds")
                                : scheduler == "volcano";
    carry({{"podGroup", is_volcano ? "Volcano" : "SchedulerPlugins"}}, from, "/spec/scheduling");
    if (scheduler.empty() && !has_queue && is_volcano) {
      warn(from,
           "does not say which scheduler it is for; Volcano is assumed, in scheduling.podGroup");
    }
    for (const auto& [theirs, ours] : fields) {
      const auto& value = at(policy, {theirs});
      if (value.is_null() || is_blank(value)) continue;
      if (theirs == (is_volcano ? "scheduleTimeoutSeconds" : "queue")) {
        warn(from + "/" + theirs, "is not carried over: this scheduler ignores it in a TFJob too");
      } else {
        carry(value, from + "/" + theirs, "/spec/scheduling/" + ours);
      }
    }
  }

  // Checks the result as the API server will, and reports errors at the TFJob's own lines.
  void check_result() const {
    auto stored = cluster_;
    auto faults = admit(stored);
    for (auto& [pointer, message] : faults) {
      auto known = pointer;
      while (!known.empty() && !origins_.contains(known)) known.erase(known.rfind('/'));
      if (!known.empty()) pointer = origins_.at(known);
    }
    tfjob_.refuse(std::move(faults));
  }

  const Manifest& tfjob_;
  const Json& root_;
  const Json& spec_;
  Json cluster_{{"apiVersion", api::clusters.api_version}, {"kind", api::clusters.kind}};
  std::map<std::string, std::string> origins_{{"/spec/jobs", "/spec/tfReplicaSpecs"}};
  Findings warnings_;
};

}  // namespace

Imported convert_tfjob(const Manifest& tfjob) { return Converter(tfjob).run(); }

}  // namespace tensor::cli
