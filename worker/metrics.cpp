#include "worker/metrics.hpp"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include "domain/topology/series.hpp"
#include "lib/support/process.hpp"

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
      family(topology::cpu_series, "CPU time used.", MetricType::Counter, cpu_seconds()),
      family(topology::memory_series, "Resident memory.", MetricType::Gauge, resident_bytes()),
      family(topology::in_flight_series, "Requests received and not yet answered.",
             MetricType::Gauge, static_cast<double>(activity.in_flight)),
      family(topology::requests_series, "Requests received, liveness checks aside.",
             MetricType::Counter, static_cast<double>(activity.total)),
      family(topology::idle_series, "Time since a request was last in flight.", MetricType::Gauge,
             std::chrono::duration<double>(activity.idle).count()),
      family("tensor_worker_info", "The version of TensorFlow.", MetricType::Gauge, 1,
             {{"tensorflow_version", std::string(tensorflow_version)}}),
  });
}

}  // namespace tensor::worker
