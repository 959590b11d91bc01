#include "gateway/relay/metrics.hpp"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

namespace tensor::gateway {
namespace {

using prometheus::ClientMetric;
using prometheus::MetricType;

ClientMetric series(auto number, std::vector<ClientMetric::Label> labels = {}) {
  const auto value = static_cast<double>(number);
  return {.label = std::move(labels), .counter = {value}, .gauge = {value}};
}

}  // namespace

std::string metrics_text(const RelayCounts& relay, std::size_t clients, const Load& load) {
  std::vector<ClientMetric> pending;
  pending.reserve(load.pending.size());
  // The label is not `job`, which Prometheus keeps for the scrape's own name.
  for (const auto& [job, count] : load.pending)
    pending.push_back(series(count, {{"tensor_job", job}}));
  const auto gauge = MetricType::Gauge;
  const auto counter = MetricType::Counter;
  return prometheus::TextSerializer().Serialize({
      {"tensor_gateway_connections", "Open CONNECT tunnels.", gauge, {series(relay.connections)}},
      {"tensor_gateway_queued_connections", "Callers that wait.", gauge, {series(relay.queued)}},
      {"tensor_gateway_clients", "Clients that hold a port.", gauge, {series(clients)}},
      {"tensor_gateway_pending_tasks", "Queued and running items.", gauge, pending},
      {"tensor_gateway_connects_total",
       "CONNECT requests, by outcome.",
       counter,
       {series(relay.opened, {{"outcome", "opened"}}),
        series(relay.forbidden, {{"outcome", "forbidden"}}),
        series(relay.overloaded, {{"outcome", "overloaded"}}),
        series(relay.unreachable, {{"outcome", "unreachable"}})}},
      {"tensor_gateway_evictions_total",
       "Tunnels closed to give a waiting client its share.",
       counter,
       {series(relay.evicted)}},
      {"tensor_gateway_resumes_total",
       "Tunnels taken up again after a client's connection was cut.",
       counter,
       {series(relay.resumed)}},
      {"tensor_gateway_tls_refusals_total",
       "Callers that showed no certificate of this cluster.",
       counter,
       {series(relay.refused)}},
  });
}

}  // namespace tensor::gateway
