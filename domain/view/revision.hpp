// Defines a job's revisions, which are stored as ControllerRevisions and named by their hash. These
// are plain values and pure functions, for the pool controller and `kubectl tensor rollout`.
#pragma once

#include <memory>
#include <set>
#include <vector>

#include "domain/api/cluster.hpp"
#include "domain/api/pool.hpp"
#include "domain/view/settings.hpp"

namespace tensor {

// Holds everything whose change replaces a pod. A new field must stay out of json() while it has
// its default, or upgrading the operator would change every hash and roll every pool.
struct RevisionSpec {
  api::Runtime runtime = api::Runtime::Native;
  std::string pod_template = "{}";
  std::string worker_image;  // This is empty unless the default worker is used.
  bool operator==(const RevisionSpec&) const = default;

  // Returns the data of its ControllerRevision.
  [[nodiscard]] Json json() const;
  [[nodiscard]] std::string hash() const;
};

// Holds a ControllerRevision as it is cached.
struct Revision {
  kube::Meta meta;
  std::string hash;
  int number = 0;
  RevisionSpec spec;
};

using Revisions = std::vector<std::shared_ptr<const Revision>>;

[[nodiscard]] Revision parse_revision(const Json& object);
[[nodiscard]] const Revision* find_revision(const Revisions& revisions, const std::string& hash);
[[nodiscard]] const Revision* newest_revision(const Revisions& revisions);

// Returns the job's spec. Until its template changes, it keeps the worker image that it had, and
// then it gets `default_image`.
[[nodiscard]] RevisionSpec pinned_revision_spec(const api::Job& job, const api::PoolStatus& status,
                                                const Revisions& revisions,
                                                const std::string& default_image);

// Returns the oldest revisions that are not in use, past the job's history limit.
[[nodiscard]] Revisions expired_revisions(Revisions revisions, const std::set<std::string>& in_use,
                                          int limit);

}  // namespace tensor
