#include "cli/status/activity_report.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "cli/output.hpp"
#include "domain/api/cluster.hpp"
#include "domain/api/reasons.hpp"
#include "lib/support/json.hpp"
#include "lib/support/text.hpp"

namespace tensor::cli {
namespace {

Cell state_cell(const std::string& state) {
  const auto is_one_of = [&](std::initializer_list<const char*> states) {
    return std::ranges::find(states, lower_case(state)) != states.end();
  };
  if (is_one_of({"failed", "lost", "disconnected"})) return {state, Tone::Bad};
  const bool is_well = is_one_of({"connected", "running", "finished", "succeeded"});
  return {state, is_well ? Tone::Good : Tone::Plain};
}

std::string number_in(const Json& json, const char* field, const char* format = "{:.0f}") {
  const auto& value = at(json, {field});
  return value.is_number() ? fmt::format(fmt::runtime(format), value.get<double>()) : "";
}

std::string count_of(const Json& training, const char* done, const char* all) {
  const auto most = number_in(training, all);
  return number_in(training, done) + (most.empty() ? "" : "/" + most);
}

Row training_row(const Json& client, const Json& training) {
  std::vector<std::string> logs;
  for (const auto& [name, value] : members_at(training, {"logs"})) {
    logs.push_back(name + "=" +
                   (value.is_number() ? fmt::format("{:.4g}", value.get<double>()) : "nan"));
  }
  const auto left = parse_integer(number_in(training, "secondsLeft"));
  return {{text_at(client, {"name"})},
          {text_at(training, {"model"})},
          state_cell(text_at(training, {"state"})),
          {count_of(training, "epoch", "epochs")},
          {count_of(training, "step", "steps")},
          {number_in(training, "stepsPerSecond", "{:g}")},
          {left ? format_span(Seconds(std::clamp<std::int64_t>(*left, 0, 1'000'000'000))) : ""},
          {join(logs, " ")}};
}

}  // namespace

Json run_report(const Json& object) {
  const auto run = api::parse_cluster(object);
  const auto& notes = at(object, {"metadata", "annotations"});
  const auto hold = text_at(notes, {"tensor-operator.dev/held-for"});
  const auto holds = [&](const char* type) { return api::holds(run.status.conditions, type); };
  const char* phase = holds(condition::ready) ? "Running" : "Pending";
  if (run.spec.suspend && hold != "shipping") phase = hold.empty() ? "Suspended" : "Cancelled";
  for (const char* ending : {condition::succeeded, condition::failed}) {
    if (holds(ending)) phase = ending;
  }
  return {{"name", run.meta.key.name},
          {"phase", phase},
          {"since", format_time(run.meta.created)},
          {"script", text_at(notes, {"tensor-operator.dev/script"})},
          {"user", text_at(notes, {"tensor-operator.dev/user"})}};
}

std::string activity_text(const Json& report, bool colour) {
  std::vector<Row> runs{{{"RUN"}, {"PHASE"}, {"SINCE"}, {"SCRIPT"}, {"USER"}}};
  for (const auto& run : items_at(report, {"runs"})) {
    runs.push_back({{text_at(run, {"name"})},
                    state_cell(text_at(run, {"phase"})),
                    {text_at(run, {"since"})},
                    {text_at(run, {"script"})},
                    {text_at(run, {"user"})}});
  }
  std::vector<Row> clients{{{"CLIENT"}, {"STATE"}, {"SINCE"}, {"USER"}, {"HOST"}, {"RUN"}}};
  std::vector<Row> trainings{
      {{"CLIENT"}, {"MODEL"}, {"STATE"}, {"EPOCH"}, {"STEP"}, {"STEPS/S"}, {"LEFT"}, {"LOGS"}}};
  for (const auto& client : items_at(report, {"clients"})) {
    clients.push_back({{text_at(client, {"name"})},
                       state_cell(text_at(client, {"state"})),
                       {text_at(client, {"since"})},
                       {text_at(client, {"claims", "user"})},
                       {text_at(client, {"claims", "host"})},
                       {text_at(client, {"claims", "run"})}});
    for (const auto& training : items_at(client, {"trainings"})) {
      trainings.push_back(training_row(client, training));
    }
  }
  std::string text;
  for (const auto* rows : {&runs, &clients, &trainings}) {
    if (rows->size() > 1) text += "\n" + table(*rows, colour);
  }
  return text.empty() ? "" : text + "Users, hosts and trainings are as each client claims.\n";
}

}  // namespace tensor::cli
