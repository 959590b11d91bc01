// Builds pods and cluster views in memory, for the unit tests of views and planners.
#pragma once

#include "domain/view/view.hpp"

namespace tensor {

inline const Time noon(Seconds(1'000'000));

inline Pod ready_pod(int index, const std::string& revision = "new") {
  const auto name = "demo-worker-" + std::to_string(index);
  return {.meta = {.key = {"ml", name}, .uid = name, .created = noon - Seconds(1000)},
          .index = index,
          .revision = revision,
          .ip = "10.0.0." + std::to_string(index),
          .running = true,
          .ready = true,
          .ready_since = noon - Seconds(1000)};
}

template <class Change>
Pod with(Pod pod, const Change& change) {
  change(pod);
  return pod;
}

inline Pods share(const std::vector<Pod>& pods) {
  Pods shared;
  for (const auto& pod : pods) shared.push_back(std::make_shared<Pod>(pod));
  return shared;
}

// Each job has the pool that it should, and no pods.
inline ClusterView view_of(api::ClusterSpec spec) {
  for (auto& job : spec.jobs) job.hash = "hash";
  ClusterView view{std::make_shared<api::Cluster>(kube::Meta{.key = {"ml", "demo"}}, spec)};
  for (const auto& job : spec.jobs) {
    view.jobs[job.name].pool = std::make_shared<api::Pool>(
        kube::Meta{.key = {"ml", "demo-" + job.name}}, pool_spec(*view.cluster, job, nullptr));
  }
  return view;
}

inline api::Pool& edit_pool(ClusterView& view, const std::string& job) {
  auto pool = std::make_shared<api::Pool>(*view.pool(job));
  view.jobs.at(job).pool = pool;
  return *pool;
}

inline api::Job custom_job(const std::string& name, int replicas) {
  return {.name = name, .runtime = api::Runtime::Custom, .replicas = replicas, .elastic = false};
}

}  // namespace tensor
