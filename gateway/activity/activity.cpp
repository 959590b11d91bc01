#include "gateway/activity/activity.hpp"

#include <algorithm>

#include "lib/support/hash.hpp"
#include "lib/support/json.hpp"
#include "lib/support/text.hpp"

namespace tensor::gateway {
namespace {

constexpr std::size_t max_claim_bytes = 100;
constexpr std::size_t max_trainings = 16;  // For each client.
constexpr std::size_t max_logs = 16;       // For each training.
constexpr std::size_t max_points = 128;
constexpr std::size_t max_curves = 32;
constexpr std::size_t max_departed = 64;
constexpr auto departed_shown_for = std::chrono::hours(1);

std::string claim_at(const Json& json, JsonPath path) {
  return head(text_at(json, path), max_claim_bytes);
}

bool is_under_way(const Training& training) {
  return training.state == "starting" || training.state == "running" ||
         training.state == "catching up";
}

void add_loss(Training& training) {
  const auto loss = training.logs.find("loss");
  if (loss == training.logs.end() || !training.progress.contains("epoch")) return;
  auto progress = training.progress;
  // If the epoch's length is unknown, a made-up one still keeps the points in order.
  const double steps = progress["steps"] > 0 ? progress["steps"] : progress["step"] + 100;
  const double epochs = progress["epoch"] - 1 + progress["step"] / std::max(steps, 1.0);
  auto& losses = training.losses;
  const auto value = loss->second;
  if (!value || (!losses.empty() && epochs <= losses.back().first)) return;
  if (training.points_seen++ % training.points_apart == 0) losses.emplace_back(epochs, *value);
  if (losses.size() < max_points) return;
  for (std::size_t i = 1; i < max_points / 2; ++i) losses[i] = losses[2 * i];
  losses.resize(max_points / 2);
  training.points_apart *= 2;
}

void note_training(std::vector<Training>& trainings, const Json& report) {
  const int id = int_at(report, {"id"}).value_or(0);
  auto found = std::ranges::find(trainings, id, &Training::id);
  auto& training = found == trainings.end() ? trainings.emplace_back(Training{.id = id}) : *found;
  training.model = claim_at(report, {"model"});
  training.state = claim_at(report, {"state"});
  training.progress.clear();
  for (const auto& [field, metric] : progress_fields) {
    const auto& value = at(report, {field});
    if (value.is_number()) training.progress[field] = value.get<double>();
  }
  training.logs.clear();
  for (const auto& [name, value] : members_at(report, {"logs"})) {
    if (training.logs.size() == max_logs) break;
    training.logs[head(name, max_claim_bytes)] =
        value.is_number() ? std::optional(value.get<double>()) : std::nullopt;
  }
  add_loss(training);
  if (trainings.size() <= max_trainings) return;
  const auto ended = std::ranges::find_if_not(trainings, is_under_way);
  trainings.erase(ended == trainings.end() ? trainings.begin() : ended);
}

Json training_json(const Training& training, bool with_losses) {
  Json json(training.progress);
  json.update({{"id", training.id}, {"model", training.model}, {"state", training.state}});
  json["logs"] = Json::object();
  for (const auto& [name, value] : training.logs)
    json["logs"][name] = value ? Json(*value) : Json();
  if (with_losses) json["losses"] = training.losses;
  return json;
}

}  // namespace

const char* state_of(const ClientRecord& record, Time now) {
  if (record.presence == Presence::Connected) {
    return now - record.heard > report_lifetime ? "silent" : "connected";
  }
  if (record.presence == Presence::Left) return "left";
  return record.presence == Presence::Lost ? "lost" : "disconnected";
}

const ClientRecord* Activity::note(const std::string& id, const Json& report, Time now) {
  const bool is_new = !records_.contains(id) || records_[id].presence == Presence::Lost;
  auto& record = records_[id];
  record.heard = now;
  if (is_new) {
    record.name = short_hash(id).substr(0, 6);
    record.user = claim_at(report, {"who", "user"});
    record.host = claim_at(report, {"who", "host"});
    record.run = claim_at(report, {"who", "run"});
    // The client states its age, as it may have connected before this gateway started.
    record.since = now - Seconds(std::max(0, int_at(report, {"age"}).value_or(0)));
    record.presence = Presence::Connected;
  }
  if (record.presence != Presence::Connected) return nullptr;
  for (const auto& each : items_at(report, {"trainings"})) note_training(record.trainings, each);
  return is_new ? &record : nullptr;
}

const ClientRecord* Activity::end(const std::string& id, Presence how, Time now) {
  const auto found = records_.find(id);
  if (found == records_.end() || found->second.presence != Presence::Connected) return nullptr;
  forget_oldest();
  auto& record = found->second;
  record.presence = how;
  record.heard = now;
  for (auto& training : record.trainings) {
    if (!is_under_way(training)) continue;
    training.state = how == Presence::Left ? "interrupted" : state_of(record, now);
    training.progress.erase("stepsPerSecond");
    training.progress.erase("secondsLeft");
  }
  return &record;
}

void Activity::forget_oldest() {
  std::vector<std::pair<Time, std::string>> departed;
  for (const auto& [id, record] : records_) {
    if (record.presence != Presence::Connected) departed.emplace_back(record.heard, id);
  }
  if (departed.size() >= max_departed) records_.erase(std::ranges::min(departed).second);
}

bool Activity::is_disconnected(const std::string& id) const {
  const auto found = records_.find(id);
  return found != records_.end() && found->second.presence == Presence::Disconnected;
}

std::vector<std::string> Activity::find(const std::string& name) const {
  std::vector<std::string> ids;
  for (const auto& [id, record] : records_) {
    const bool is_named = record.name == name || record.run == name;
    if (is_named && record.presence == Presence::Connected) ids.push_back(id);
  }
  return ids;
}

std::vector<const ClientRecord*> Activity::records(Time now) const {
  std::vector<const ClientRecord*> listed;
  for (const auto& [id, record] : records_) {
    if (record.presence == Presence::Connected || now - record.heard < departed_shown_for) {
      listed.push_back(&record);
    }
  }
  std::ranges::stable_sort(listed, {}, &ClientRecord::since);
  return listed;
}

Json Activity::json(Time now, bool with_losses) const {
  auto listed = records(now);
  const auto gone = std::ranges::stable_partition(
      listed, [](const ClientRecord* each) { return each->presence == Presence::Connected; });
  std::ranges::stable_sort(gone, std::greater(), &ClientRecord::heard);
  auto clients = Json::array();
  std::size_t curves = 0;
  for (const auto* record : listed) {
    Json client{{"name", record->name},
                {"state", state_of(*record, now)},
                {"since", format_time(record->since)},
                {"lastHeard", format_time(record->heard)},
                {"claims", {{"user", record->user}, {"host", record->host}, {"run", record->run}}},
                {"trainings", Json::array()}};
    for (const auto& training : record->trainings) {
      client["trainings"].push_back(training_json(training, with_losses && ++curves <= max_curves));
    }
    clients.push_back(std::move(client));
  }
  return clients;
}

}  // namespace tensor::gateway
