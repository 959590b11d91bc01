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

std::string metrics_text(const Activity& activity, Time now) {
  std::map<std::string, std::vector<ClientMetric>> all;
  for (const auto* record : activity.records(now)) {
    all["client_start_time_seconds"].push_back(
        series(std::chrono::floor<Seconds>(record->since).time_since_epoch().count(),
               {{"client", record->name},
                {"state", state_of(*record, now)},
                {"claimed_user", record->user},
                {"claimed_host", record->host},
                {"claimed_run", record->run}}));
    for (const auto& training : record->trainings) {
      const auto labels = [&](std::vector<ClientMetric::Label> more = {}) {
        more.insert(more.begin(), {{"client", record->name},
                                   {"training", std::to_string(training.id)},
                                   {"model", training.model}});
        return more;
      };
      all["training_info"].push_back(series(1, labels({{"state", training.state}})));
      for (const auto& [field, metric] : progress_fields) {
        if (!training.progress.contains(field)) continue;
        all[std::string("training_") + metric].push_back(
            series(training.progress.at(field), labels()));
      }
      for (const auto& [name, value] : training.logs) {
        all["training_log"].push_back(series(value.value_or(NAN), labels({{"name", name}})));
      }
    }
  }
  std::vector<prometheus::MetricFamily> families;
  families.reserve(all.size());
  for (auto& [name, values] : all) {
    families.push_back(
        {"tensor_gateway_" + name, "As the client claims.", MetricType::Gauge, std::move(values)});
  }
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace tensor::gateway
