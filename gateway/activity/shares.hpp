// Shares a job's workers out among the clients that train on it, which would otherwise all take the
// first ones. This is a pure function.
#pragma once

#include <algorithm>
#include <map>
#include <tuple>
#include <vector>

#include "domain/topology/membership.hpp"

namespace tensor::gateway {

// Lists the indices of the tasks that one client is to use, in order.
using Share = std::vector<int>;

// Takes the ready tasks that the others use least. A client moves only to a task that has fewer
// users than one of its own, so moves come to an end.
[[nodiscard]] inline Share share_of(const topology::JobMembers& job, std::size_t wanted,
                                    const Share& before, const std::vector<const Share*>& others) {
  std::map<int, int> users;
  for (const auto* other : others) {
    for (const int index : *other) ++users[index];
  }
  std::vector<std::tuple<int, bool, int>> ranked;
  for (const auto& task : job.tasks) {
    if (task.state != topology::TaskState::Ready) continue;
    ranked.emplace_back(users[task.index], !std::ranges::binary_search(before, task.index),
                        task.index);
  }
  std::ranges::sort(ranked);
  Share share;
  for (const auto& [count, is_new, index] : ranked) {
    if (share.size() < wanted) share.push_back(index);
  }
  std::ranges::sort(share);
  return share;
}

}  // namespace tensor::gateway
