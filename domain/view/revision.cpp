#include "domain/view/revision.hpp"

#include <algorithm>

#include "domain/api/quantity.hpp"
#include "domain/view/pod.hpp"
#include "lib/support/hash.hpp"
#include "lib/support/json.hpp"

namespace tensor {
namespace {

// NVIDIA's device plugin also offers slices and shares of a GPU, as nvidia.com/mig-1g.5gb.
bool is_nvidias(const std::string& resource) { return resource.starts_with("nvidia.com/"); }
bool is_anothers_gpu(const std::string& resource) {
  return resource.find("gpu") != resource.npos && !is_nvidias(resource);
}

bool asks_for(const Json& container, bool (*matches)(const std::string&)) {
  for (const char* kind : {"limits", "requests"}) {
    for (const auto& [resource, amount] : members_at(container, {"resources", kind})) {
      if (matches(resource) && api::read_quantity(amount) > 0) return true;
    }
  }
  return false;
}

}  // namespace

Json RevisionSpec::json() const {
  return {{"runtime", api::to_string(runtime)},
          {"template", parse_json(pod_template)},
          {"workerImage", worker_image}};
}

std::string RevisionSpec::hash() const { return short_hash(dump(json())); }

Revision parse_revision(const Json& object) {
  const auto& data = at(object, {"data"});
  const auto meta = kube::parse_meta(object);
  return {meta,
          meta.key.name.substr(meta.key.name.rfind('-') + 1),
          int_at(object, {"revision"}).value_or(0),
          {text_at(data, {"runtime"}) == "Custom" ? api::Runtime::Custom : api::Runtime::Native,
           dump(at(data, {"template"})), text_at(data, {"workerImage"})}};
}

const Revision* find_revision(const Revisions& revisions, const std::string& hash) {
  const auto found = std::ranges::find(revisions, hash, &Revision::hash);
  return found == revisions.end() ? nullptr : found->get();
}

const Revision* newest_revision(const Revisions& revisions) {
  const auto found = std::ranges::max_element(revisions, {}, &Revision::number);
  return found == revisions.end() ? nullptr : found->get();
}

std::string default_image(const api::Job& job, const Settings& settings) {
  const auto pod = parse_json(job.pod_template);
  const auto& container = task_container(pod);
  if (job.runtime == api::Runtime::Custom || container.contains("image")) return "";
  const bool gets_gpu = !settings.gpu_worker_image.empty() && asks_for(container, is_nvidias);
  return gets_gpu ? settings.gpu_worker_image : settings.worker_image;
}

bool wastes_gpu(const RevisionSpec& revision_spec, const Settings& settings) {
  if (revision_spec.worker_image.empty()) return false;
  const auto pod = parse_json(revision_spec.pod_template);
  const auto& container = task_container(pod);
  return asks_for(container, is_anothers_gpu) ||
         (asks_for(container, is_nvidias) &&
          revision_spec.worker_image != settings.gpu_worker_image);
}

RevisionSpec pinned_revision_spec(const api::Job& job, const api::PoolStatus& status,
                                  const Revisions& revisions, const Settings& settings) {
  // Either record of the pin will do: a restore may lose the status, and a user the revision.
  RevisionSpec revision_spec{job.runtime, job.pod_template, status.worker_image};
  if (revision_spec.hash() == status.rollout.update_revision) return revision_spec;
  if (const auto* newest = newest_revision(revisions)) {
    revision_spec.worker_image = newest->spec.worker_image;
    if (revision_spec.hash() == newest->hash) return revision_spec;
  }
  revision_spec.worker_image = default_image(job, settings);
  return revision_spec;
}

Revisions expired_revisions(Revisions revisions, const std::set<std::string>& in_use, int limit) {
  std::erase_if(revisions, [&](const auto& revision) { return in_use.contains(revision->hash); });
  std::ranges::sort(revisions, {}, &Revision::number);
  revisions.resize(std::max<std::ptrdiff_t>(0, std::ssize(revisions) - limit));
  return revisions;
}

}  // namespace tensor
