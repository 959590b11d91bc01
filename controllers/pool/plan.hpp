// Decides which pods of a pool to create, drain, delete or patch next. This is where scaling,
// healing and rolling updates are planned. These are pure functions, which step() calls.
#pragma once

#include <variant>

#include "controllers/pool/snapshot.hpp"

namespace tensor::controllers {

struct Create {
  int index;
  std::string revision;
  bool operator==(const Create&) const = default;
};
// Takes a task out of cluster.json, and gives it until the deadline to finish.
struct Drain {
  const Pod* pod;
  Time deadline;
  bool operator==(const Drain&) const = default;
};
struct Delete {
  const Pod* pod;
  Seconds grace;  // A grace of 0 forces the deletion.
  enum Cause { Unwanted, Crashed, Broken } cause = Unwanted;

  // A broken pod is deleted outside maxUnavailable, so it is spared if it has since become ready.
  [[nodiscard]] bool only_if_unchanged() const { return cause == Broken; }
  bool operator==(const Delete&) const = default;
};
struct Relabel {
  const Pod* pod;
  bool operator==(const Relabel&) const = default;
};
// Tells a starting Custom task where its peers are.
struct AnnotatePeers {
  const Pod* pod;
  std::shared_ptr<const std::string> peers;  // One text serves all, as it grows with the job.
  bool operator==(const AnnotatePeers&) const = default;
};
// Tells Kueue that no replacement will come to this pod's group, whose quota it then frees.
struct CloseGang {
  const Pod* pod;
  bool operator==(const CloseGang&) const = default;
};
// Tells Kueue how many members a group has left, and that one has succeeded. It evicts a group with
// a member that is not ready, even one whose work is done.
struct RecountGang {
  const Pod* pod;
  int size;
  bool leaves;
  bool operator==(const RecountGang&) const = default;
};
using Action = std::variant<Create, Drain, Delete, Relabel, AnnotatePeers, CloseGang, RecountGang>;

struct Plan {
  std::vector<Action> actions;
  std::optional<Time> wake;  // Time alone may change the plan or the status then.
};

// Plans the actions for a snapshot from advance(). They point at its pods.
[[nodiscard]] Plan plan(const Snapshot& snapshot);

// Returns when a crashed pod is replaced: at once, and then after 1, 2, 4 … 300 s of life.
[[nodiscard]] Time replaceable_at(const Snapshot& snapshot, const Pod& pod);

// A pod that outlives its grace period by this much is reported as stuck.
inline constexpr Seconds stuck_after{15};

}  // namespace tensor::controllers
