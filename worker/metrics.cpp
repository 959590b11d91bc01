#include "worker/metrics.hpp"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include "support/process.hpp"

namespace tensor::worker {
namespace {

using prometheus::MetricType;

prometheus::MetricFamily family(const char* name, const char* help, MetricType type, double value,
                                std::vector<prometheus::ClientMetric::Label> labels = {}) {
  return {name, help, type, {{.label = std::move(labels), .counter = {value}, .gauge = {value}}}};
}

}  // namespace

std::string metrics_text(const Activity::Reading& activity, std::string_view tensorflow_version) {
  return prometheus::TextSerializer().Serialize({
      family("process_cpu_seconds_total", "CPU time used.", MetricType::Counter, cpu_seconds()),
      family("process_resident_memory_bytes", "Resident memory.", MetricType::Gauge,
             resident_bytes()),
      family("tensor_worker_inflight_requests", "Requests received and not yet answered.",
             MetricType::Gauge, static_cast<double>(activity.in_flight)),
      family("tensor_worker_requests_total", "Requests received, liveness checks aside.",
             MetricType::Counter, static_cast<double>(activity.total)),
      family("tensor_worker_idle_seconds", "Time since a request was last in flight.",
             MetricType::Gauge, std::chrono::duration<double>(activity.idle).count()),
      family("tensor_worker_info", "The version of TensorFlow.", MetricType::Gauge, 1,
             {{"tensorflow_version", std::string(tensorflow_version)}}),
  });
}

}  // namespace tensor::worker
