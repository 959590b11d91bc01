// The `ops` command has running workers record themselves, and shows which ops took the time.

#include <filesystem>
#include <fstream>

#include <fmt/format.h>

#include "cli/cluster/gateway_link.hpp"
#include "cli/manifest/manifest.hpp"
#include "cli/ops/profile.hpp"
#include "cli/output.hpp"
#include "domain/topology/ops.pb.h"
#include "lib/support/parallel.hpp"
#include "lib/support/text.hpp"

namespace tensor::cli {
namespace {

constexpr std::size_t max_recorded = 32;
constexpr std::size_t rows_shown = 30;

struct Recorded {
  topology::TaskId task;
  std::string endpoint;
  std::string xspace;
  OpRuns runs;
  std::string failure;
};

std::vector<Recorded> choose_tasks(const Observed& seen, const std::string& choice) {
  const auto [job, index] = parse_task(choice);
  if (!job.empty() && choose_job(seen.cluster(), job).runtime != api::Runtime::Native) {
    throw InputError("the job " + job + " is Custom, and only Native tasks can be recorded");
  }
  std::vector<Recorded> tasks;
  for (const auto& [name, members] : seen.view.jobs) {
    for (const auto& pod : members.pods) {
      if ((!job.empty() && name != job) || index.value_or(pod->index) != pod->index) continue;
      if (!pod->native || !pod->ready) continue;
      tasks.push_back({{name, pod->index}, host_port(pod->ip, seen.cluster().spec.port)});
    }
  }
  if (tasks.empty()) {
    throw InputError(index ? choice + " is not ready" : "there is no ready Native task to record");
  }
  if (tasks.size() > max_recorded) {
    tell("note", fmt::format("recording {} of {} tasks; name JOB/INDEX for another", max_recorded,
                             tasks.size()));
    tasks.resize(max_recorded);
  }
  return tasks;
}

void record(Recorded& recorded, const GatewayLink& link, const Options& options) try {
  topology::proto::RecordRequest request;
  request.set_milliseconds(static_cast<std::uint32_t>(options.ops.duration.count()));
  topology::proto::Recording recording;
  if (!recording.ParseFromString(link.call_task(recorded.endpoint, topology::record_method,
                                                request.SerializeAsString(),
                                                options.ops.duration + options.request_timeout))) {
    throw std::runtime_error("its answer cannot be read");
  }
  recorded.xspace = std::move(*recording.mutable_xspace());
  recorded.runs = read_ops(recorded.xspace,
                           fmt::format("/job:{}/task:{}", recorded.task.job, recorded.task.index));
} catch (const std::runtime_error& error) {
  recorded.failure = error.what();
}

void record_all(std::vector<Recorded>& tasks, Session& session, const api::Cluster& cluster,
                const Options& options) {
  const GatewayLink link(options, session, cluster);
  parallel_for(tasks.size(), tasks.size(), [&](std::size_t i) { record(tasks[i], link, options); });
}

void write_file(const std::filesystem::path& path, const std::string& bytes) {
  std::ofstream file(path, std::ios::binary);
  if (!(file << bytes).flush()) throw InputError("--save: cannot write " + path.string());
}

// Makes the folder in which TensorBoard looks for one run of its profiler.
std::filesystem::path make_run_folder(const std::filesystem::path& folder) {
  auto name = format_time(wall_time());
  std::ranges::replace(name, ':', '_');
  auto run = folder / "plugins/profile" / name;
  std::error_code error;
  std::filesystem::create_directories(run, error);
  if (error) throw InputError("--save: cannot make " + run.string() + ": " + error.message());
  return run;
}

std::string milliseconds(const Json& seconds) {
  return fmt::format("{:.3f} ms", 1e3 * seconds.get<double>());
}

std::string table_of(const Json& ops, bool in_order, bool wide) {
  std::vector<Row> rows{{{in_order ? "START" : "COUNT"}, {"TIME"}, {"TYPE"}, {"DEVICE"}, {"NAME"}}};
  const auto shown = in_order || wide ? ops.size() : std::min(ops.size(), rows_shown);
  for (std::size_t i = 0; i < shown; ++i) {
    const auto& op = ops[i];
    rows.push_back({{in_order ? milliseconds(op["start"]) : dump(op["count"])},
                    {milliseconds(op["seconds"])},
                    {text_at(op, {"type"})},
                    {text_at(op, {"device"})},
                    {text_at(op, {"name"})}});
  }
  const auto more = ops.size() - shown;
  return table(rows) + (more > 0 ? fmt::format("\n{} more; -o wide shows them\n", more) : "");
}

}  // namespace

void ops(const Options& options) {
  const auto& [duration, folder, in_order] = options.ops;
  if (duration <= Duration(0) || duration > Seconds(topology::max_recording_seconds)) {
    throw InputError(fmt::format("--duration must be above 0, and at most {}s",
                                 topology::max_recording_seconds));
  }
  Session session(options);
  auto seen = session.observe();
  session.add_pods(seen);
  auto tasks = choose_tasks(seen, options.job);
  const auto run_folder = folder.empty() ? std::filesystem::path() : make_run_folder(folder);
  record_all(tasks, session, seen.cluster(), options);

  OpRuns runs;
  std::vector<std::string> failures;
  for (auto& each : tasks) {
    const auto name = topology::hostname(each.task);
    if (!each.failure.empty()) {
      failures.push_back("cannot record " + name + ": " + each.failure);
    } else if (!folder.empty()) {
      write_file(run_folder / (name + ".xplane.pb"), each.xspace);
    }
    std::ranges::move(each.runs, std::back_inserter(runs));
  }
  if (failures.size() == tasks.size()) throw InputError(failures[0]);
  for (const auto& failure : failures) tell("warning", failure);
  if (!folder.empty())
    write_file(std::filesystem::path(folder) / "trace.json", dump(chrome_trace(runs)));

  const auto rows = in_order ? op_log(std::move(runs)) : op_totals(runs);
  if (options.output == "json") return print(to_json({{"ops", rows}}));
  if (rows.empty()) return tell("note", "no op both began and ended during the recording");
  print(table_of(rows, in_order, options.output == "wide"));
}

}  // namespace tensor::cli
