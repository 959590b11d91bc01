#include "cli/simulate/simulation.hpp"

#include <algorithm>
#include <fstream>
#include <system_error>

#include <fmt/format.h>

#include "cli/commands/commands.hpp"
#include "cli/manifest/schema.hpp"
#include "cli/output.hpp"
#include "domain/hpa/autoscaler.hpp"
#include "domain/view/pod.hpp"

namespace tensor::cli {
namespace {

using api::MetricSource;
using autoscaling::PodPhase;

autoscaling::Proposal propose(const api::Job& job, const api::Metric& metric, api::Milli request,
                              int size, api::Milli total) {
  const auto& spec = *job.autoscaling;
  if (metric.source == MetricSource::External) {
    return autoscaling::propose_from_total(spec, metric, size, std::max(size, 1), total);
  }
  if (size == 0) return {};
  const auto busier = static_cast<int>(total % size);
  auto proposal = autoscaling::propose_per_pod(
      spec, metric, size,
      {{PodPhase::Running, total / size, request, size - busier},
       {PodPhase::Running, total / size + (busier > 0), request, busier}});
  // As in the operator, what an idle task uses does not keep a pool from reaching zero.
  const bool idle =
      job.runtime == api::Runtime::Custom || metric.source == MetricSource::Resource || total == 0;
  if (proposal.replicas <= 1) proposal.replicas = idle && spec.min_replicas == 0 ? 0 : 1;
  return proposal;
}

// The job to simulate, with its metrics' requests.
Simulation prepare(const Options& options) {
  std::vector<Simulation> found;
  std::vector<api::Cluster> clusters;
  for (const auto& manifest : read_manifests(options.file, api::clusters.kind)) {
    int position = 0;
    for (const auto& job : clusters.emplace_back(admitted_cluster(manifest, "")).spec.jobs) {
      const auto pointer = fmt::format("/spec/jobs/{}", position++);
      if (options.job.empty() ? !job.autoscaling : job.name != options.job) continue;
      if (!job.autoscaling) manifest.refuse({{pointer, "has no autoscaling to simulate"}});
      if (!found.empty()) {
        manifest.refuse({{pointer, "is a second job to simulate; give one cluster, and --job"}});
      }
      try {
        found.push_back({job, requests_of(job)});
      } catch (const InputError& error) {
        manifest.refuse({{pointer + "/template", error.what()}});
      }
    }
  }
  if (!found.empty()) return std::move(found[0]);
  if (!options.job.empty()) std::ignore = choose_job(clusters.at(0), options.job);
  throw InputError(source_name(options.file) + ": no job has autoscaling");
}

// Prints rows as they are decided, so that a long trace's reasons need not be kept.
class RowPrinter {
 public:
  RowPrinter(const Simulation& simulation, const std::string& format)
      : simulation_(simulation), metrics_(simulation.job.autoscaling->metrics), format_(format) {
    if (format_ == "json") text_ = "[";
    if (!format_.empty()) return;
    cell("SECONDS", "SECONDS");
    for (const auto& metric : metrics_) cell(metric.name, metric.name);
    text_ += "REPLICAS  WHY\n";
  }

  void add(std::size_t row, const std::string& why) {
    const auto seconds = api::format_number(simulation_.trace.times[row].count());
    const int replicas = simulation_.outcomes[row].replicas;
    const auto out = std::back_inserter(text_);
    if (format_ == "json") {
      fmt::format_to(out, "{}\n  {{\"seconds\": {}, \"replicas\": {}}}", row == 0 ? "" : ",",
                     seconds, replicas);
    } else if (format_ == "yaml") {
      fmt::format_to(out, "- seconds: {}\n  replicas: {}\n", seconds, replicas);
    } else {
      cell(seconds, "SECONDS");
      for (std::size_t i = 0; i < metrics_.size(); ++i) {
        const auto& name = metrics_[i].name;
        const auto total = simulation_.trace.totals[i][row];
        cell(name == "memory" ? api::format_bytes(total) : api::format_number(total), name);
      }
      fmt::format_to(out, "{:<10}{}\n", replicas, why);
    }
    if (text_.size() > 65536) print(std::exchange(text_, ""));
  }

  void finish() {
    if (format_ == "json") text_ += "\n]\n";
    if (format_.empty()) text_ += "\n" + simulation_.summary() + "\n";
    print(text_);
  }

 private:
  void cell(std::string_view text, std::string_view heading) {
    fmt::format_to(std::back_inserter(text_), "{:<{}}  ", text,
                   std::max<std::size_t>(heading.size(), 10));
  }

  const Simulation& simulation_;
  const std::vector<api::Metric>& metrics_;
  const std::string& format_;
  std::string text_;
};

}  // namespace

std::vector<api::Milli> requests_of(const api::Job& job) {
  Json pod;
  pod["metadata"]["annotations"][controllers::runtime_annotation] = api::to_string(job.runtime);
  const auto written = parse_json(job.pod_template);
  for (const auto& container : items_at(written, {"spec", "containers"})) {
    // The API server takes a limit for a request that is left out.
    auto requests = members_at(container, {"resources", "requests"});
    for (const auto& limit : members_at(container, {"resources", "limits"})) requests.insert(limit);
    pod["spec"]["containers"].push_back(
        {{"name", at(container, {"name"})}, {"resources", {{"requests", requests}}}});
  }
  const auto parsed = controllers::parse_pod(pod);
  std::vector<api::Milli> requests;
  for (const auto& metric : job.autoscaling->metrics) {
    const auto request = metric.name == "cpu" ? parsed.cpu_request : parsed.memory_request;
    const bool needed = metric.type == api::TargetType::Utilization;
    if (needed && request.value_or(0) <= 0) {
      throw InputError("a Utilization target needs resources.requests." + metric.name);
    }
    requests.push_back(needed ? *request : 0);
  }
  return requests;
}

void Simulation::run(int first_size,
                     const std::function<void(std::size_t, const std::string&)>& on_row) {
  const auto& spec = *job.autoscaling;
  autoscaling::History history;
  std::vector<autoscaling::Proposal> proposals(spec.metrics.size());
  int size = first_size;
  outcomes.clear();
  for (std::size_t row = 0; row < trace.times.size(); ++row) {
    const Time now(trace.times[row]);
    int wanted = 0;
    for (std::size_t i = 0; i < proposals.size(); ++i) {
      const auto total = trace.totals[i][row];
      proposals[i] = propose(job, spec.metrics[i], requests[i], size, total);
      const bool unserved = total > 0 && spec.min_replicas > 0;
      wanted = std::max(wanted, proposals[i].replicas.value_or(unserved ? 1 : 0));
    }
    const auto decision = autoscaling::decide(spec, size, proposals, history, now);
    if (decision.replicas != size) history.events.push_back({now, size, decision.replicas});
    size = decision.replicas;
    outcomes.push_back({wanted, size});
    on_row(row, decision.explanation);
  }
}

double Simulation::pod_hours() const {
  std::chrono::duration<double, std::ratio<3600>> total{0};
  for (std::size_t row = 1; row < outcomes.size(); ++row) {
    total +=
        (trace.times[row] - trace.times[row - 1]) * static_cast<double>(outcomes[row - 1].replicas);
  }
  return total.count();
}

Duration Simulation::time_short() const {
  Duration total{0};
  for (std::size_t row = 1; row < outcomes.size(); ++row) {
    const auto [wanted, replicas] = outcomes[row - 1];
    if (wanted > replicas) total += trace.times[row] - trace.times[row - 1];
  }
  return total;
}

std::string Simulation::summary() const {
  return fmt::format("{:.2f} pod-hours; short of capacity for {} s of {} s", pod_hours(),
                     api::format_number(time_short().count()),
                     api::format_number((trace.times.back() - trace.times.front()).count()));
}

void simulate(const Options& options) {
  if (options.file == "-" && options.trace == "-") {
    throw InputError("only one of -f and --trace can be standard input");
  }
  auto simulation = prepare(options);
  std::vector<std::string> names;
  for (const auto& metric : simulation.job.autoscaling->metrics) names.push_back(metric.name);
  simulation.trace =
      parse_trace(read_text(options.trace, max_trace_bytes), source_name(options.trace), names);
  const int first_size = options.replicas.value_or(simulation.job.initial_size());
  // A pass of its own, because a reader such as head may end the program at any row.
  if (!options.plot.empty()) {
    simulation.run(first_size, [](std::size_t, const std::string&) {});
    if (!(std::ofstream(options.plot) << plot(simulation) << std::flush)) {
      throw InputError(options.plot + ": " + std::generic_category().message(errno));
    }
  }
  RowPrinter printer(simulation, options.output);
  simulation.run(first_size,
                 [&](std::size_t row, const std::string& why) { printer.add(row, why); });
  printer.finish();
}

}  // namespace tensor::cli
