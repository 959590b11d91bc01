#pragma once

#include <memory>
#include <set>
#include <vector>

#include "domain/api/cluster.hpp"
#include "domain/api/pool.hpp"

namespace tensor {

// Everything whose change replaces a pod. Nothing that an operator upgrade changes is here but
// the image, and that is pinned.
struct RevisionSpec {
  api::Runtime runtime = api::Runtime::Native;
  std::string pod_template = "{}";
  std::string worker_image;  // Empty unless the default worker is used.
  bool operator==(const RevisionSpec&) const = default;

  // The data of its ControllerRevision.
  [[nodiscard]] Json json() const;
  [[nodiscard]] std::string hash() const;
};

// A stored revision_spec.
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

// The job's revision_spec. Until its template changes, it keeps the worker image that it had.
[[nodiscard]] RevisionSpec pinned_revision_spec(const api::Job& job, const api::PoolStatus& status,
                                                const Revisions& revisions,
                                                const std::string& default_image);

// The oldest revisions that are not in use, past the job's history limit.
[[nodiscard]] Revisions expired_revisions(Revisions revisions, const std::set<std::string>& in_use,
                                          int limit);

}  // namespace tensor
