#include "domain/topology/membership.hpp"

#include <algorithm>

#include "lib/support/json.hpp"

namespace tensor::topology {
namespace {

void replace_first(std::string& text, std::string_view placeholder, const std::string& value) {
  const auto found = text.find(placeholder);
  if (found != std::string::npos) text.replace(found, placeholder.size(), value);
}

std::optional<Member> parse_member(const Json& row) {
  if (!row.is_array() || row.size() != 4 || !row[0].is_number_integer()) return std::nullopt;
  Member member{row[0].get<int>(), text_at(row[1], {}), TaskState::Starting, text_at(row[3], {})};
  for (const auto state : {TaskState::Ready, TaskState::Draining}) {
    if (text_at(row[2], {}) == to_string(state)) member.state = state;
  }
  return member;
}

}  // namespace

std::string_view to_string(TaskState state) {
  if (state == TaskState::Ready) return "Ready";
  return state == TaskState::Draining ? "Draining" : "Starting";
}

int Membership::port_of(const std::string& job) const {
  const auto found = jobs.find(job);
  return found == jobs.end() ? port : found->second.port.value_or(port);
}

std::string Membership::address(const TaskId& task) const {
  auto text = address_pattern;
  if (const int own = port_of(task.job); own != port) {
    text.replace(text.rfind(':') + 1, std::string::npos, std::to_string(own));
  }
  replace_first(text, "{job}", task.job);
  replace_first(text, "{index}", std::to_string(task.index));
  return text;
}

std::string incarnation(std::string_view pod_uid, int restarts) {
  return std::string(pod_uid.substr(0, 8)) + "-" + std::to_string(restarts);
}

void keep_shared(std::vector<std::string>& volumes, const std::vector<std::string>& others) {
  std::erase_if(volumes, [&](const auto& path) { return std::ranges::count(others, path) == 0; });
}

Json notes_json(const std::vector<Note>& notes) {
  auto list = Json::array();
  for (const auto& [state, cause, indices] : notes) {
    list.push_back({{"state", state}, {"cause", cause}, {"indices", indices}});
  }
  return list;
}

std::string membership_json(const Membership& membership) {
  Json jobs = Json::object();
  for (const auto& [name, job] : membership.jobs) {
    Json rows = Json::array();
    for (const auto& task : job.tasks) {
      rows.push_back(Json::array({task.index, task.ip, to_string(task.state), task.incarnation}));
    }
    jobs[name] = {{"runtime", job.runtime}, {"replicas", job.replicas}, {"tasks", std::move(rows)}};
    if (job.port) jobs[name]["port"] = *job.port;
    if (job.capacity > 0) jobs[name]["capacity"] = job.capacity;
    if (!job.volumes.empty()) jobs[name]["volumes"] = job.volumes;
    if (!job.notes.empty()) jobs[name]["notes"] = notes_json(job.notes);
  }
  Json json{{"uid", membership.uid},
            {"generation", membership.generation},
            {"cluster", membership.cluster},
            {"namespace", membership.ns},
            {"address", membership.address_pattern},
            {"port", membership.port},
            {"jobs", std::move(jobs)}};
  if (membership.suspended) json["suspended"] = true;
  if (!membership.lease.empty()) json["lease"] = membership.lease;
  if (const auto& federation = membership.federation) {
    auto& part = json["federation"] = {
        {"name", federation->name}, {"site", federation->site}, {"overflow", federation->overflow}};
    for (const auto& [name, uid, address] : federation->others) {
      part["others"].push_back({{"name", name}, {"uid", uid}, {"address", address}});
    }
  }
  return dump(json);
}

std::optional<Membership> parse_membership(std::string_view text) {
  const auto json = parse_json(text);
  if (!at(json, {"generation"}).is_number_integer() || !at(json, {"jobs"}).is_object()) {
    return std::nullopt;
  }
  Membership membership{.uid = text_at(json, {"uid"}),
                        .generation = at(json, {"generation"}).get<std::int64_t>(),
                        .cluster = text_at(json, {"cluster"}),
                        .ns = text_at(json, {"namespace"}),
                        .address_pattern = text_at(json, {"address"}),
                        .port = int_at(json, {"port"}).value_or(0),
                        .suspended = flag_at(json, {"suspended"}),
                        .lease = text_at(json, {"lease"})};
  for (const auto& [name, job] : members_at(json, {"jobs"})) {
    auto& members = membership.jobs[name];
    members.runtime = text_at(job, {"runtime"}, members.runtime);
    members.replicas = int_at(job, {"replicas"}).value_or(0);
    members.port = int_at(job, {"port"});
    members.capacity = int_at(job, {"capacity"}).value_or(0);
    for (const auto& path : items_at(job, {"volumes"}))
      members.volumes.push_back(text_at(path, {}));
    for (const auto& json_note : items_at(job, {"notes"})) {
      auto& note =
          members.notes.emplace_back(text_at(json_note, {"state"}), text_at(json_note, {"cause"}));
      for (const auto& index : items_at(json_note, {"indices"})) {
        note.indices.push_back(int_at(index, {}).value_or(0));
      }
    }
    for (const auto& row : items_at(job, {"tasks"})) {
      auto member = parse_member(row);
      if (!member) return std::nullopt;
      members.tasks.push_back(std::move(*member));
    }
  }
  if (const auto& part = at(json, {"federation"}); part.is_object()) {
    membership.federation = {text_at(part, {"name"}), text_at(part, {"site"}),
                             flag_at(part, {"overflow"})};
    for (const auto& site : items_at(part, {"others"})) {
      membership.federation->others.push_back(
          {text_at(site, {"name"}), text_at(site, {"uid"}), text_at(site, {"address"})});
    }
  }
  return membership;
}

std::string cluster_spec_json(const Membership& membership) {
  Json spec = Json::object();
  for (const auto& [name, job] : membership.jobs) {
    for (const auto& task : job.tasks) {
      if (task.state != TaskState::Ready) continue;
      spec[name][std::to_string(task.index)] = membership.address({name, task.index});
    }
  }
  return dump(spec);
}

}  // namespace tensor::topology
