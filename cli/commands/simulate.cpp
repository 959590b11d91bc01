// The `simulate` command replays a trace, which is a table of load over time, through a job's
// autoscaler, and prints each decision.

#include <fstream>

#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/manifest/schema.hpp"
#include "cli/output.hpp"
#include "cli/simulate/plot.hpp"

namespace tensor::cli {
namespace {

// Finds the job to simulate, with its metrics' requests.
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
        cell(total == Trace::missing ? "-"
             : name == "memory"      ? api::format_bytes(total)
                                     : api::format_number(total),
             name);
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
  // The plot is drawn first, because a reader such as head may end the program at any row.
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
