#include "domain/view/run.hpp"

#include <fmt/format.h>

#include "domain/view/gang.hpp"
#include "lib/support/text.hpp"

namespace tensor {
namespace {

constexpr const char* evaluator = "evaluator";

bool has_succeeded(const ClusterView& view, const topology::JobSizes& deciding) {
  for (const auto& [job, count] : deciding) {
    const auto* pool = view.pool(job);
    for (int index = 0; index < count; ++index) {
      if (pool == nullptr || !pool->status.run.succeeded.contains(index)) return false;
    }
  }
  return !deciding.empty();
}

bool awaits_evaluator(const ClusterView& view) {
  const auto& spec = view.cluster->spec;
  const auto* job = spec.job(evaluator);
  if (!spec.run || !spec.run->wait_for_evaluator || job == nullptr ||
      job->runtime != api::Runtime::Custom) {
    return false;
  }
  return !has_succeeded(view, {{evaluator, view.sizes().at(evaluator)}});
}

std::string describe(const std::string& job, const api::TaskFailure& failure) {
  return fmt::format("task {} exited with code {}{}{}", topology::hostname({job, failure.index}),
                     failure.exit_code, failure.message.empty() ? "" : ": ", failure.message);
}

// Makes Failed, with a hint about TLS, which stock TensorFlow sees only as a hang or a reset.
api::Condition failed(const api::Cluster& cluster, const char* reason, std::string message) {
  if (cluster.spec.tls.enabled && cluster.spec.has(api::Runtime::Native)) {
    message += std::string("; ") + stock_tensorflow_needs;
  }
  return {condition::failed, true, reason, std::move(message)};
}

}  // namespace

topology::JobSizes deciding_tasks(const ClusterView& view) {
  const auto& spec = view.cluster->spec;
  auto custom = view.sizes();
  std::erase_if(custom, [&](const auto& entry) {
    return entry.second == 0 || spec.job(entry.first)->runtime != api::Runtime::Custom;
  });
  if (spec.run && spec.run->all_workers) {
    if (custom.contains("worker")) return {{"worker", custom["worker"]}};
    return custom;
  }
  for (const char* job : {"chief", "master", "worker"}) {
    if (custom.contains(job)) return {{job, 1}};
  }
  return custom;
}

int count_failures(const ClusterView& view) {
  int failures = 0;
  for (const auto& [name, job] : view.jobs) failures += job.pool->status.run.failures;
  return failures;
}

bool is_done(const ClusterView& view, const api::Job& job, Time now) {
  return verdict(view, now) || (view.cluster->spec.run && job.name != evaluator &&
                                has_succeeded(view, deciding_tasks(view)));
}

std::optional<api::Condition> verdict(const ClusterView& view, Time now) {
  const auto& cluster = *view.cluster;
  const auto& policy = cluster.spec.run;
  if (!policy) return std::nullopt;
  const auto deciding = deciding_tasks(view);
  const bool trained = has_succeeded(view, deciding);
  if (trained && !awaits_evaluator(view)) {
    std::vector<std::string> names;
    for (const auto& [job, count] : deciding) {
      names.push_back(count == 1 ? topology::hostname({job, 0}) : "every task of " + job);
    }
    return api::Condition{condition::succeeded, true, reason::completed,
                          join(names, " and ") + " succeeded"};
  }

  std::string latest;
  Time latest_time;
  for (const auto& [name, job] : view.jobs) {
    const auto& failure = job.pool->status.run.last_failure;
    if (failure && failure->fatal && (!trained || name == evaluator)) {
      return failed(cluster, reason::task_failed, describe(name, *failure));
    }
    if (failure && failure->time >= latest_time) {
      latest = describe(name, *failure);
      latest_time = failure->time;
    }
  }
  if (const int failures = count_failures(view); failures > policy->backoff_limit) {
    return failed(cluster, reason::backoff_limit_exceeded,
                  fmt::format("after {}, {}", counted(failures, "failure"), latest));
  }
  const auto& started = cluster.status.start_time;
  if (policy->active_deadline && started && !cluster.spec.suspend && !gang_queued_since(view) &&
      now >= *started + *policy->active_deadline) {
    return failed(
        cluster, reason::deadline_exceeded,
        fmt::format("the run passed activeDeadlineSeconds, {}", policy->active_deadline->count()));
  }
  return std::nullopt;
}

}  // namespace tensor
