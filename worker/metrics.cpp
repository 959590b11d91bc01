#include "worker/metrics.hpp"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>
#include <tensorflow/c/c_api.h>

#include "domain/topology/series.hpp"
#include "lib/support/process.hpp"
#include "worker/storage/filesystem.hpp"

namespace tensor::worker {
namespace {

using prometheus::MetricType;

prometheus::MetricFamily family(const char* name, const char* help, MetricType type, double value,
                                std::vector<prometheus::ClientMetric::Label> labels = {}) {
  return {name, help, type, {{.label = std::move(labels), .counter = {value}, .gauge = {value}}}};
}

}  // namespace

std::string metrics_text(const Activity::Reading& activity) {
  const auto cache = block_cache_counts();
  return prometheus::TextSerializer().Serialize({
      family(topology::cpu_series, "CPU time used.", MetricType::Counter, cpu_seconds()),
      family(topology::memory_series, "Resident memory.", MetricType::Gauge, resident_bytes()),
      family(topology::in_flight_series, "Requests received and not yet answered.",
             MetricType::Gauge, static_cast<double>(activity.in_flight)),
      family(topology::requests_series, "Requests received, liveness checks aside.",
             MetricType::Counter, static_cast<double>(activity.total)),
      family(topology::idle_series, "Time since a request was last in flight.", MetricType::Gauge,
             std::chrono::duration<double>(activity.idle).count()),
      family("tensor_worker_block_cache_hits_total", "Reads of a block that was in the cache.",
             MetricType::Counter, static_cast<double>(cache.hits)),
      family("tensor_worker_block_cache_misses_total", "Reads of a block that had to be fetched.",
             MetricType::Counter, static_cast<double>(cache.misses)),
      family("tensor_worker_block_cache_fetched_bytes_total", "Bytes fetched into the cache.",
             MetricType::Counter, static_cast<double>(cache.fetched_bytes)),
      family("tensor_worker_block_cache_bytes", "Bytes that the cache holds.", MetricType::Gauge,
             static_cast<double>(cache.held_bytes)),
      family("tensor_worker_info", "The version of TensorFlow.", MetricType::Gauge, 1,
             {{"tensorflow_version", TF_Version()}}),
  });
}

}  // namespace tensor::worker
