#include "cli/cluster/session.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "cli/manifest/manifest.hpp"
#include "domain/topology/names.hpp"
#include "lib/support/text.hpp"

namespace tensor::cli {
namespace {

// Strips the kind from a name such as tc/demo, which kubectl's users are used to writing.
std::string bare_name(const std::string& name) {
  const auto slash = name.find('/');
  const auto kind = lower_case(name.substr(0, name.find_first_of("./")));
  const bool ours = kind == "tc" || kind == "tensorcluster" || kind == "tensorclusters";
  return ours && slash != name.npos ? name.substr(slash + 1) : name;
}

}  // namespace

const api::Pool& Observed::pool(const api::Job& job) const {
  if (const auto* found = view.pool(job.name)) return *found;
  throw InputError("the job " + job.name + " has no pool yet; is the operator running?");
}

std::string Observed::pointer(const api::Job& job) const {
  return fmt::format("/spec/jobs/{}", &job - cluster().spec.jobs.data());
}

Session::Session(const Options& options)
    : client(kube::load_config(options.config, "kubectl-tensor"),
             {.timeout = options.request_timeout, .retries = 3}),
      key{options.ns.empty() ? client.config().ns : options.ns, bare_name(options.name)} {}

Json Session::fetch() {
  if (key.name.find_first_not_of('.') == std::string::npos) {
    throw InputError("\"" + key.name + "\" is not a name");
  }
  try {
    return client.get(api::clusters.path(key));
  } catch (const kube::ApiError& error) {
    if (!error.not_found()) throw;
    // The server's message names the resource only if its CRD is installed.
    if (std::string_view(error.what()).find(api::clusters.plural) == std::string_view::npos) {
      throw InputError("this Kubernetes has no TensorClusters; install tensor-operator first");
    }
    throw InputError(
        fmt::format("TensorCluster \"{}\" not found in the namespace {}", key.name, key.ns));
  }
}

Observed Session::observe() {
  Observed seen{fetch()};
  seen.view.cluster = std::make_shared<api::Cluster>(api::parse_cluster(seen.object));
  for (const auto& object : list(api::pools)) {
    const auto pool = std::make_shared<api::Pool>(api::parse_pool(object));
    if (pool->meta.owner_uid == seen.cluster().meta.uid) seen.view.jobs[pool->spec.job].pool = pool;
  }
  return seen;
}

Observed Session::observe_unfinished() {
  auto seen = observe();
  if (seen.cluster().finished()) {
    throw InputError("the run " + key.name + " has ended; delete it and apply it anew");
  }
  return seen;
}

void Session::add_pods(Observed& seen) {
  for (const auto& object : list(kube::pods)) {
    const auto pod = std::make_shared<Pod>(parse_pod(object));
    for (auto& [name, job] : seen.view.jobs) {
      if (pod->meta.owner_uid == job.pool->meta.uid) job.pods.push_back(pod);
    }
  }
  for (auto& [name, job] : seen.view.jobs) std::ranges::sort(job.pods, {}, &Pod::index);
}

Json::array_t Session::list(const kube::Resource& resource, const std::string& selector) {
  const auto labels = fmt::format("{}={}{}{}", topology::cluster_label, key.name,
                                  selector.empty() ? "" : ",", selector);
  auto reply = client.get(resource.collection(key.ns) + "?labelSelector=" + percent_encode(labels));
  return reply["items"].is_array() ? std::move(reply["items"].get_ref<Json::array_t&>())
                                   : Json::array_t();
}

std::optional<Pod> Session::gateway_pod() {
  for (const auto& object : list(kube::pods, std::string(topology::component_label) + "=gateway")) {
    auto pod = parse_pod(object);
    if (!pod.meta.deletion && !pod.exit) return pod;
  }
  return std::nullopt;
}

void Session::edit(const Observed& seen, const std::map<std::string, Json>& changes) {
  // The patch tests the generation, not the resourceVersion, which every write of status changes.
  const auto& meta = seen.cluster().meta;
  auto patch = Json::array();
  patch.push_back({{"op", "test"}, {"path", "/metadata/uid"}, {"value", meta.uid}});
  patch.push_back({{"op", "test"}, {"path", "/metadata/generation"}, {"value", meta.generation}});
  for (const auto& [path, value] : changes) {
    patch.push_back({{"op", value.is_null() ? "remove" : "add"}, {"path", path}, {"value", value}});
  }
  try {
    client.send({.method = "PATCH",
                 .target = api::clusters.path(key) + "?fieldValidation=Strict",
                 .headers = {{"Content-Type", "application/json-patch+json"}},
                 .body = dump(patch)});
  } catch (const kube::ApiError& error) {
    if (error.status() != 422) throw;
    const auto now = kube::parse_meta(fetch());
    if (now.uid == meta.uid && now.generation == meta.generation) throw;
    throw InputError(key.name + " was changed meanwhile, so nothing was done; look, and try again");
  }
}

TaskChoice parse_task(const std::string& text) {
  const auto slash = text.find('/');
  if (slash == text.npos) return {text};
  const auto index = parse_integer(text.substr(slash + 1)).value_or(-1);
  if (slash == 0 || index < 0 || index >= topology::max_tasks) {
    throw InputError("\"" + text + "\" is not a task; write JOB/INDEX, such as worker/0");
  }
  return {text.substr(0, slash), static_cast<int>(index)};
}

std::vector<std::string> names_to_complete(const Options& options) {
  Session session(options);
  const auto items =
      options.name.empty()
          ? at(session.client.get(api::clusters.collection(session.key.ns)), {"items"})
          : at(session.fetch(), {"spec", "jobs"});
  std::vector<std::string> names;
  for (const auto& item : items) {
    names.push_back(text_at(item, {"metadata", "name"}, text_at(item, {"name"})));
  }
  return names;
}

}  // namespace tensor::cli
