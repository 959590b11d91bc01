#include "gateway/page/observer.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "domain/topology/series.hpp"
#include "lib/http/connection.hpp"
#include "lib/kube/error.hpp"
#include "lib/support/json.hpp"
#include "lib/support/prometheus.hpp"
#include "lib/support/text.hpp"

namespace tensor::gateway {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t history_length = 10min / Observer::interval;
constexpr auto watched_for = 15s;
constexpr auto between_statuses = 1s;
constexpr auto current_for = 6s;
// The operator renews its Lease every 2 s.
constexpr auto lease_fresh_for = 8s;
// A round reads the tasks that were read longest ago, so a large cluster takes several.
constexpr auto round_budget = 500ms;

std::optional<std::map<std::string, double>> scrape(const std::string& ip) {
  try {
    http::Connection task({.url = {.host = ip, .port = topology::metrics_port}});
    const auto reply =
        task.send({.target = "/metrics", .timeout = round_budget, .max_body_bytes = 1U << 20U});
    return parse_exposition(reply.body, {topology::cpu_series, topology::in_flight_series});
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

Json rounded(std::optional<double> value) {
  return value ? Json(std::round(*value * 1000) / 1000) : Json();
}

}  // namespace

Observer::Observer(ReadResource read_resource, ReadLease read_lease)
    : read_resource_(std::move(read_resource)),
      read_lease_(std::move(read_lease)),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

void Observer::follow(std::shared_ptr<const RoutingTable> table) {
  const std::lock_guard lock(mutex_);
  table_ = std::move(table);
  wake_.notify_all();
}

void Observer::record(const Load& load) {
  const std::lock_guard lock(mutex_);
  if (!watched()) readings_.clear();
  const auto& jobs = table_->membership().jobs;
  std::erase_if(history_, [&](const auto& entry) { return !jobs.contains(entry.first); });
  for (const auto& [name, job] : jobs) {
    Sample sample{.time = wall_time(), .wanted = job.replicas, .pending = load.pending.at(name)};
    if (watched() && job.tasks.empty()) sample.cores = 0;
    for (const auto& task : job.tasks) {
      sample.ready += task.state == topology::TaskState::Ready ? 1 : 0;
      const auto found = readings_.find({{name, task.index}, task.incarnation});
      if (found != readings_.end() && found->second.cores) {
        sample.cores = sample.cores.value_or(0) + *found->second.cores;
      }
    }
    auto& samples = history_[name];
    samples.push_back(sample);
    if (samples.size() > history_length) samples.pop_front();
  }
}

Json Observer::state(const Load& load) {
  const std::lock_guard lock(mutex_);
  if (!watched()) statuses_ = "{}";  // Drops those from when the page was last open.
  last_watched_ = Monotonic::now();
  wake_.notify_all();
  auto state = parse_json(statuses_);
  const bool is_current = !state.empty() && Monotonic::now() - read_at_ < current_for;
  state["current"] = is_current || !read_resource_;
  state["now"] = wall_time().time_since_epoch().count();
  state["pending"] = load.pending;
  state["history"] = state["readings"] = Json::object();
  for (const auto& [job, samples] : history_) {
    auto& rows = state["history"][job];
    for (const auto& [time, ready, wanted, pending, cores] : samples) {
      rows.push_back({time.time_since_epoch().count(), ready, wanted, pending, rounded(cores)});
    }
  }
  for (const auto& [task, reading] : readings_) {
    if (!reading.cores) continue;
    state["readings"][task.id.job][std::to_string(task.id.index)] = {rounded(reading.cores),
                                                                     reading.in_flight};
  }
  return state;
}

bool Observer::watched() const {
  return last_watched_ && Monotonic::now() - *last_watched_ < watched_for;
}

void Observer::run(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  Monotonic::time_point tasks_due;
  while (wake_.wait(lock, stop, [&] { return table_ && watched(); }) && !stop.stop_requested()) {
    const auto table = table_;
    lock.unlock();
    read_statuses(table->membership());
    if (Monotonic::now() >= tasks_due) {
      tasks_due = Monotonic::now() + interval;
      read_tasks(table->membership());
    }
    lock.lock();
    // The statuses change along with the membership, and the page should show the two together.
    wake_.wait_for(lock, stop, between_statuses / 4.0, [] { return false; });
    wake_.wait_for(lock, stop, between_statuses * 0.75, [&] { return table_ != table; });
  }
}

void Observer::read_statuses(const topology::Membership& membership) {
  if (!read_resource_) return;
  auto statuses = Json::object();
  try {
    statuses["cluster"] = at(read_resource_(""), {"status"});
    for (const auto& [name, job] : membership.jobs) {
      const auto pool = read_resource_(name);
      statuses["pools"][name] = members_at(pool, {"status"});
      statuses["pools"][name]["askedReplicas"] = at(pool, {"spec", "replicas"});
    }
    statuses["operatorDown"] = !is_operator_running(membership.lease);
  } catch (const std::exception& error) {
    statuses["problem"] = error.what();
  }
  const std::lock_guard lock(mutex_);
  statuses_ = dump(statuses);
  read_at_ = Monotonic::now();
}

// A renewal counts if it is recent by this node's clock, or if we saw it happen, as clocks differ.
bool Observer::is_operator_running(const std::string& lease) {
  const auto names = split(lease, '/');
  if (!read_lease_ || names.size() != 2) return true;
  Json object;
  try {
    object = read_lease_({names[0], names[1]});
  } catch (const kube::ApiError& error) {
    if (error.outcome_unknown()) throw;  // A refusal means that the chart's Role is gone.
  }
  const auto renewed = time_at(object, {"spec", "renewTime"});
  if (!renewed || text_at(object, {"spec", "holderIdentity"}).empty()) return false;
  const bool follows_a_read = Monotonic::now() - read_at_ < current_for;
  if (std::exchange(renewed_, renewed) != renewed && follows_a_read) {
    renewal_seen_ = Monotonic::now();
  }
  return std::chrono::abs(wall_time() - *renewed) < lease_fresh_for ||
         Monotonic::now() - renewal_seen_ < lease_fresh_for;
}

void Observer::read_tasks(const topology::Membership& membership) {
  std::unique_lock lock(mutex_);
  std::map<TaskIncarnation, Reading> readings;
  std::vector<Destination> tasks;
  for (const auto& [name, job] : membership.jobs) {
    for (const auto& task : job.tasks) {
      if (job.runtime != "Native" || task.state == topology::TaskState::Starting) continue;
      tasks.push_back({{{name, task.index}, task.incarnation}, task.ip});
      readings[tasks.back().task] = readings_[tasks.back().task];
    }
  }
  lock.unlock();
  std::ranges::sort(tasks, {}, [&](const auto& each) { return readings.at(each.task).taken; });
  const auto deadline = Monotonic::now() + round_budget;
  for (const auto& each : tasks) {
    if (Monotonic::now() > deadline) break;
    const auto values = scrape(each.ip);
    auto& before = readings.at(each.task);
    Reading reading{.taken = Monotonic::now()};
    if (values) {
      reading.cpu_seconds = values->at(topology::cpu_series);
      reading.in_flight = values->at(topology::in_flight_series);
      if (const auto earlier = before.cpu_seconds) {
        reading.cores = counter_rate(*earlier, *reading.cpu_seconds, reading.taken - before.taken);
      }
    }
    before = reading;
  }
  lock.lock();
  readings_ = std::move(readings);
}

}  // namespace tensor::gateway
