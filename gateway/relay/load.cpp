#include "gateway/relay/load.hpp"

#include <algorithm>

#include "lib/support/json.hpp"

namespace tensor::gateway {
namespace {

bool is_count(const Json& value) {
  return value.is_number_unsigned() && value.get<std::uint64_t>() <= std::uint64_t{max_pending};
}

}  // namespace

std::variant<Report, std::string> parse_report(std::string_view text,
                                               const topology::Membership& membership,
                                               Monotonic::time_point now) {
  const Json json = parse_json(text);
  if (!json.is_object()) return "the report must be a JSON object";
  if (!at(json, {"pending"}).is_object()) return "`pending` must be an object";
  if (!at(json, {"released"}).is_array()) return "`released` must be a list";
  Report report{.received = now, .is_pure = at(json, {"pure"}) == true};
  if (const auto& context = at(json, {"context"}); !context.is_null()) {
    if (!context.is_number_unsigned()) return "`context` must be a whole number";
    report.context = context.get<std::uint64_t>();
  }
  for (const auto& [job, count] : members_at(json, {"pending"})) {
    if (!is_count(count)) return "`pending` must hold whole numbers from 0 to 1000000000";
    if (membership.jobs.contains(job)) report.pending[job] = count.get<std::int64_t>();
  }
  for (const auto& [job, count] : members_at(json, {"wants"})) {
    if (!is_count(count)) return "`wants` must hold whole numbers from 0 to 1000000000";
    if (membership.jobs.contains(job)) report.wants[job] = count.get<std::size_t>();
  }
  for (const auto& row : items_at(json, {"released"})) {
    if (!row.is_array() || row.size() != 3 || !row[0].is_string() || !is_count(row[1]) ||
        !row[2].is_string()) {
      return "`released` must hold rows of [job, index, incarnation]";
    }
    const TaskIncarnation task{{row[0].get<std::string>(), row[1].get<int>()},
                               row[2].get<std::string>()};
    if (membership.jobs.contains(task.id.job)) report.released.insert(task);
  }
  return report;
}

Load total_load(const std::vector<const Report*>& reports, const topology::Membership& membership,
                Monotonic::time_point now) {
  auto live = reports;
  std::erase_if(live,
                [&](const Report* report) { return now - report->received > report_lifetime; });
  Load load;
  for (const auto& [name, job] : membership.jobs) {
    auto& pending = load.pending[name];
    for (const auto* report : live) {
      if (report->pending.contains(name)) pending += report->pending.at(name);
    }
    for (const auto& task : job.tasks) {
      if (task.state != topology::TaskState::Draining) continue;
      const TaskIncarnation life{{name, task.index}, task.incarnation};
      const auto has_released = [&](const Report* report) {
        return report->released.contains(life);
      };
      // Clients send no work to a Custom task, and so never mention one.
      if (job.runtime != "Native" || std::ranges::all_of(live, has_released)) {
        load.released.insert(life);
      }
    }
  }
  return load;
}

std::string load_json(const Load& load, const std::string& cluster_uid,
                      const std::vector<api::SiteStatus>& sites) {
  auto released = Json::object();
  for (const auto& task : load.released) {
    released[task.id.job].push_back(Json::array({task.id.index, task.incarnation}));
  }
  Json json{{"uid", cluster_uid}, {"pendingTasks", load.pending}, {"released", released}};
  if (!sites.empty()) json["sites"] = api::sites_json(sites);
  return dump(json);
}

}  // namespace tensor::gateway
