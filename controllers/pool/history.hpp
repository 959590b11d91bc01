// RevisionHistory makes, stores and prunes one pool's ControllerRevisions, and checks a new pod
// template with a dry run. Only the pool's reconcile may call it.
#pragma once

#include "controllers/common/context.hpp"
#include "controllers/pool/snapshot.hpp"
#include "domain/view/worker_image.hpp"

namespace tensor::controllers {

class RevisionHistory {
 public:
  // Stores the job's revision, and fills in the snapshot's revision and template_error.
  void prepare(Context& context, Snapshot& snapshot);
  void prune(Context& context, const Snapshot& snapshot);

  // `revision` must be the job's own, or the last good one.
  [[nodiscard]] const RevisionSpec& spec_of(const std::string& revision) const {
    return revision == revision_ ? update_ : current_.value();
  }

 private:
  void ensure_current(Context& context, Snapshot& snapshot, const Revisions& stored);
  void check(Context& context, const Snapshot& snapshot);

  std::string job_hash_;
  std::string revision_;
  RevisionSpec update_;
  WorkerImage default_;  // This is what the job would get if it had pinned no image.
  std::optional<RevisionSpec> current_;  // This also lets a deleted revision be put back.
  std::string current_revision_;
  std::int64_t checked_generation_ = -1;
  Problem template_error_;
  Time next_check_;
  Seconds check_backoff_{1};
};

}  // namespace tensor::controllers
