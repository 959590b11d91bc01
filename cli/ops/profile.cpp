#include "cli/ops/profile.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include <re2/re2.h>

#include "domain/topology/ops.pb.h"
#include "lib/support/json.hpp"

namespace tensor::cli {
namespace {

// Ops that are left out: they only pass tensors on, or wait for ops that are already counted.
const std::set<std::string> not_work{"_Arg",
                                     "_Retval",
                                     "_Recv",
                                     "_HostRecv",
                                     "PartitionedCall",
                                     "StatefulPartitionedCall",
                                     "While",
                                     "StatelessWhile",
                                     "If",
                                     "StatelessIf",
                                     "Case",
                                     "StatelessCase"};

double seconds(double microseconds) { return std::round(microseconds * 1e3) / 1e9; }

}  // namespace

OpRuns read_ops(const std::string& xspace, const std::string& task) {
  topology::proto::XSpace space;
  if (!space.ParseFromString(xspace)) throw std::runtime_error("its recording cannot be read");
  // Of the profiler's other events, only those of EagerService have the form NAME:TYPE too.
  static const RE2 op_form(R"(([\w.][\w./>-]*):([A-Z_]\w*))");
  OpRuns runs;
  for (const auto& plane : space.planes()) {
    const auto device =
        task + (plane.name().starts_with("/device:") ? plane.name() : "/device:CPU:0");
    std::map<std::int64_t, OpRun> ops;
    for (const auto& [id, metadata] : plane.event_metadata()) {
      OpRun op{.device = device};
      if (RE2::FullMatch(metadata.name(), op_form, &op.name, &op.type) &&
          !not_work.contains(op.type) && op.name != "EagerService") {
        ops[id] = std::move(op);
      }
    }
    for (const auto& line : plane.lines()) {
      for (const auto& event : line.events()) {
        const auto op = ops.find(event.metadata_id());
        if (op == ops.end()) continue;
        auto& run = runs.emplace_back(op->second);
        run.thread = line.id();
        run.start_us = static_cast<double>(line.timestamp_ns()) / 1e3 +
                       static_cast<double>(event.offset_ps()) / 1e6;
        run.duration_us = static_cast<double>(event.duration_ps()) / 1e6;
      }
    }
  }
  return runs;
}

Json op_totals(const OpRuns& runs) {
  std::map<std::tuple<std::string, std::string, std::string>, std::pair<int, double>> totals;
  for (const auto& run : runs) {
    auto& [count, time] = totals[{run.name, run.type, run.device}];
    ++count;
    time += run.duration_us;
  }
  Json::array_t rows;
  for (const auto& [op, total] : totals) {
    const auto& [name, type, device] = op;
    rows.push_back({{"name", name},
                    {"type", type},
                    {"device", device},
                    {"count", total.first},
                    {"seconds", seconds(total.second)}});
  }
  std::ranges::stable_sort(rows, std::greater(),
                           [](const Json& row) { return row["seconds"].get<double>(); });
  return rows;
}

Json op_log(OpRuns runs) {
  std::ranges::stable_sort(runs, {}, &OpRun::start_us);
  auto rows = Json::array();
  for (const auto& run : runs) {
    rows.push_back({{"name", run.name},
                    {"type", run.type},
                    {"device", run.device},
                    {"start", seconds(run.start_us)},
                    {"seconds", seconds(run.duration_us)}});
  }
  return rows;
}

Json chrome_trace(const OpRuns& runs) {
  auto events = Json::array();
  std::map<std::string, std::size_t> processes;
  for (const auto& run : runs) {
    const auto [process, is_new] = processes.try_emplace(run.device, processes.size() + 1);
    if (is_new) {
      events.push_back({{"ph", "M"},
                        {"name", "process_name"},
                        {"pid", process->second},
                        {"args", {{"name", run.device}}}});
    }
    events.push_back({{"ph", "X"},
                      {"name", run.name},
                      {"cat", run.type},
                      {"pid", process->second},
                      {"tid", run.thread},
                      {"ts", run.start_us},
                      {"dur", run.duration_us}});
  }
  return {{"traceEvents", std::move(events)}};
}

}  // namespace tensor::cli
