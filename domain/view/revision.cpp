#include "domain/view/revision.hpp"

#include <algorithm>

#include "lib/support/hash.hpp"
#include "lib/support/json.hpp"

namespace tensor {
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

RevisionSpec pinned_revision_spec(const api::Job& job, const api::PoolStatus& status,
                                  const Revisions& revisions, const std::string& default_image) {
  // Either record of the pin will do: a restore may lose the status, and a user the revision.
  RevisionSpec revision_spec{job.runtime, job.pod_template, status.worker_image};
  if (revision_spec.hash() == status.rollout.update_revision) return revision_spec;
  if (const auto* newest = newest_revision(revisions)) {
    revision_spec.worker_image = newest->spec.worker_image;
    if (revision_spec.hash() == newest->hash) return revision_spec;
  }
  revision_spec.worker_image = default_image;
  return revision_spec;
}

Revisions expired_revisions(Revisions revisions, const std::set<std::string>& in_use, int limit) {
  std::erase_if(revisions, [&](const auto& revision) { return in_use.contains(revision->hash); });
  std::ranges::sort(revisions, {}, &Revision::number);
  revisions.resize(std::max<std::ptrdiff_t>(0, std::ssize(revisions) - limit));
  return revisions;
}

}  // namespace tensor
