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
  Seconds grace;  // 0 forces.
  enum Cause { Unwanted, Crashed, Broken } cause = Unwanted;

  // A broken pod goes outside the budget, so not if it has become ready behind a stale cache.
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
  std::string peers;
  bool operator==(const AnnotatePeers&) const = default;
};
using Action = std::variant<Create, Drain, Delete, Relabel, AnnotatePeers>;

struct Plan {
  std::vector<Action> actions;
  std::optional<Time> wake;  // When time alone may change the plan or the status.
};

// Takes an advanced snapshot, whose pods the actions point into. No I/O.
[[nodiscard]] Plan plan(const Snapshot& snapshot);

// When a crashed pod may be replaced: at once the first time, then after 1, 2, 4 … 300 s of life.
[[nodiscard]] Time replaceable_at(const Snapshot& snapshot, const Pod& pod);

// How long past its grace period a pod may linger before it is reported.
inline constexpr Seconds stuck_after{15};

}  // namespace tensor::controllers
