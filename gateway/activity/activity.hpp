// Activity remembers who is connected and how far each one's trainings have got, for the page, the
// metrics and `kubectl tensor status`. All of it but the times is a client's own claim. It does no
// I/O, and is not thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "lib/support/clock.hpp"
#include "lib/support/json_fwd.hpp"

namespace tensor::gateway {

// A client that has not reported for this long is silent, and its load no longer counts.
inline constexpr auto report_lifetime = std::chrono::seconds(15);

// Describes one call of `fit`.
struct Training {
  int id = 0;
  std::string model;
  std::string state;                                  // Such as running, finished or failed.
  std::map<std::string, double> progress;             // The keys are among `progress_fields`.
  std::map<std::string, std::optional<double>> logs;  // A value that is not finite is absent.
  // Points of (epochs done, loss). A long training keeps only one in every `points_apart`.
  std::vector<std::pair<double, double>> losses;
  std::int64_t points_seen = 0;
  std::int64_t points_apart = 1;
};

// Pairs each number of a training's report with the end of its metric's name.
inline constexpr std::pair<const char*, const char*> progress_fields[] = {
    {"epoch", "epoch"},
    {"epochs", "epochs"},
    {"step", "step"},
    {"steps", "steps"},
    {"stepsPerSecond", "steps_per_second"},
    {"secondsLeft", "seconds_left"}};

enum class Presence { Connected, Left, Lost, Disconnected };

struct ClientRecord {
  std::string name;  // Shown in place of the client's id, which gives access to its tunnels.
  std::string user;
  std::string host;
  std::string run;
  Time since;
  Time heard;
  Presence presence = Presence::Connected;
  std::vector<Training> trainings;
};

class Activity {
 public:
  // Records what a report says of its client. Returns that client if it is new.
  const ClientRecord* note(const std::string& id, const Json& report, Time now);
  // Records that a client has gone. Returns it, unless it had gone already.
  const ClientRecord* end(const std::string& id, Presence how, Time now);

  [[nodiscard]] bool is_disconnected(const std::string& id) const;
  // Returns the ids of the connected clients that have this name, or are this run.
  [[nodiscard]] std::vector<std::string> find(const std::string& name) const;
  // Lists the clients in order of arrival, with those that have gone lately.
  [[nodiscard]] std::vector<const ClientRecord*> records(Time now) const;
  // Lists the same as JSON, but with those that have gone last, the latest of them first.
  [[nodiscard]] Json json(Time now, bool with_losses) const;

 private:
  void forget_oldest();

  std::map<std::string, ClientRecord> records_;
};

// Returns connected, silent, left, lost or disconnected.
[[nodiscard]] const char* state_of(const ClientRecord& record, Time now);

}  // namespace tensor::gateway
