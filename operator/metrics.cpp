#include "operator/metrics.hpp"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "lib/support/process.hpp"

namespace tensor {
namespace {

using prometheus::Family;
using prometheus::Registry;

Family<prometheus::Counter>& counter(Registry& registry, const char* name, const char* help) {
  return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
}

Family<prometheus::Gauge>& gauge(Registry& registry, const char* name, const char* help) {
  return prometheus::BuildGauge().Name(name).Help(help).Register(registry);
}

void add_process(Registry& registry) {
  counter(registry, "process_cpu_seconds_total", "CPU time used.").Add({}).Increment(cpu_seconds());
  gauge(registry, "process_resident_memory_bytes", "Resident memory.")
      .Add({})
      .Set(resident_bytes());
}

void add_clusters(Registry& registry,
                  const std::vector<std::shared_ptr<const api::Cluster>>& clusters) {
  auto& conditions =
      gauge(registry, "tensor_operator_cluster_condition", "1 if the condition is True.");
  for (const auto& cluster : clusters) {
    for (const auto& condition : cluster->status.conditions) {
      conditions
          .Add({{"namespace", cluster->meta.key.ns},
                {"tensor_cluster", cluster->meta.key.name},
                {"condition", condition.type},
                {"reason", condition.reason}})
          .Set(condition.holds ? 1 : 0);
    }
  }
}

void add_pools(Registry& registry, const std::vector<std::shared_ptr<const api::Pool>>& pools) {
  auto& tasks = gauge(registry, "tensor_operator_pool_tasks", "A pool's tasks, by state.");
  auto& conditions =
      gauge(registry, "tensor_operator_pool_condition", "1 if the condition is True.");
  for (const auto& pool : pools) {
    // Prometheus keeps `job` for itself, and `cluster` usually means the Kubernetes one.
    const auto with = [&](prometheus::Labels labels) {
      labels.insert({{"namespace", pool->meta.key.ns},
                     {"tensor_cluster", pool->spec.cluster},
                     {"tensor_job", pool->spec.job}});
      return labels;
    };
    const auto& status = pool->status;
    for (const auto& [state, count] :
         {std::pair("desired", status.desired), std::pair("ready", status.ready),
          std::pair("updated", status.updated), std::pair("draining", status.draining)}) {
      tasks.Add(with({{"state", state}})).Set(count);
    }
    for (const auto* list : {&status.conditions, &pool->autoscaler.conditions}) {
      for (const auto& condition : *list) {
        conditions.Add(with({{"condition", condition.type}, {"reason", condition.reason}}))
            .Set(condition.holds ? 1 : 0);
      }
    }
  }
}

}  // namespace

struct Metrics::Families {
  Registry registry;
  Family<prometheus::Counter>& requests =
      counter(registry, "tensor_operator_api_requests_total",
              "Requests to the API server; code 0 got no reply.");
  prometheus::Counter& bytes_sent =
      counter(registry, "tensor_operator_api_sent_bytes_total", "Bytes of request bodies.").Add({});
  Family<prometheus::Counter>& errors =
      counter(registry, "tensor_operator_reconcile_errors_total", "Reconciles that failed.");
  Family<prometheus::Gauge>& backlog =
      gauge(registry, "tensor_operator_queue_depth", "Objects that are waiting to be reconciled.");
  Family<prometheus::Histogram>& durations = prometheus::BuildHistogram()
                                                 .Name("tensor_operator_reconcile_seconds")
                                                 .Help("How long reconciles take.")
                                                 .Register(registry);
};

Metrics::Metrics() : families_(std::make_unique<Families>()) {}
Metrics::~Metrics() = default;

void Metrics::count_request(const std::string& method, int status, std::size_t bytes_sent) {
  families_->requests.Add({{"method", method}, {"code", std::to_string(status)}}).Increment();
  families_->bytes_sent.Increment(static_cast<double>(bytes_sent));
}

void Metrics::set_backlog(const std::string& controller, std::size_t keys) {
  families_->backlog.Add({{"controller", controller}}).Set(static_cast<double>(keys));
}

kube::Controller::Observer Metrics::reconcile_observer(const std::string& controller) {
  const prometheus::Histogram::BucketBoundaries buckets{0.001, 0.01, 0.05, 0.25, 1, 5, 30};
  return [&durations = families_->durations.Add({{"controller", controller}}, buckets),
          &errors = families_->errors.Add({{"controller", controller}})](Monotonic::duration took,
                                                                         bool failed) {
    durations.Observe(std::chrono::duration<double>(took).count());
    if (failed) errors.Increment();
  };
}

std::string Metrics::render(bool leading,
                            const std::vector<std::shared_ptr<const api::Cluster>>& clusters,
                            const std::vector<std::shared_ptr<const api::Pool>>& pools) const {
  // This registry is made anew each time, so that a deleted object leaves no series behind.
  Registry present;
  gauge(present, "tensor_operator_leader", "1 while this replica may write.")
      .Add({})
      .Set(leading ? 1 : 0);
  add_process(present);
  add_clusters(present, clusters);
  add_pools(present, pools);
  const prometheus::TextSerializer serializer;
  return serializer.Serialize(families_->registry.Collect()) +
         serializer.Serialize(present.Collect());
}

}  // namespace tensor
