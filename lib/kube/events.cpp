#include "lib/kube/events.hpp"

#include <fmt/format.h>

#include "lib/support/json.hpp"
#include "lib/support/logging.hpp"
#include "lib/support/text.hpp"

namespace tensor::kube {
namespace {

constexpr std::size_t max_queued = 1000;
constexpr std::size_t max_histories = 1024;
constexpr int burst = 25;
constexpr Seconds refill{300};

}  // namespace

EventRecorder::EventRecorder(Client& client, Clock clock, std::string component)
    : client_(client),
      clock_(std::move(clock)),
      component_(std::move(component)),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

void EventRecorder::record(const Resource& resource, const Meta& about, Event event) {
  (event.warning ? log::warning : log::info)(
      event.message,
      {{"reason", event.reason}, {"kind", resource.kind}, {"object", about.key.text()}});
  const std::lock_guard lock(mutex_);
  if (queue_.size() >= max_queued) return;
  queue_.push_back({resource, about, std::move(event), clock_()});
  added_.notify_one();
}

void EventRecorder::run(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (added_.wait(lock, stop, [&] { return !queue_.empty(); }) && !stop.stop_requested()) {
    const auto pending = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    try {
      write(pending);
    } catch (const ApiError& error) {
      log::debug("an Event was lost", {{"error", error.what()}});
    }
    lock.lock();
  }
}

void EventRecorder::write(const Pending& pending) {
  const auto& [resource, about, event, time] = pending;
  if (histories_.size() >= max_histories) histories_.clear();
  auto& history = histories_[about.uid + event.reason];
  const auto refilled = std::max(history.refilled, time) + refill;
  if (refilled > time + burst * refill) return;
  history.refilled = refilled;
  if (history.by_message.size() > burst) history.by_message.clear();

  auto& written = history.by_message[event.message];
  if (written.count > 0) {
    try {
      client_.merge_patch(events.path({about.key.ns, written.name}),
                          {{"count", ++written.count}, {"lastTimestamp", format_time(time)}});
      return;
    } catch (const ApiError& error) {
      if (!error.not_found()) throw;  // Otherwise it has expired.
    }
  }
  written = {fmt::format("{}.{:x}{:x}", about.key.name, time.time_since_epoch().count(), ++serial_),
             1};
  auto object = new_object(events, {about.key.ns, written.name});
  object.update({{"involvedObject",
                  {{"apiVersion", resource.api_version},
                   {"kind", resource.kind},
                   {"namespace", about.key.ns},
                   {"name", about.key.name},
                   {"uid", about.uid}}},
                 {"type", event.warning ? "Warning" : "Normal"},
                 {"reason", event.reason},
                 {"message", head(event.message, 1000)},
                 {"source", {{"component", component_}}},
                 {"count", 1},
                 {"firstTimestamp", format_time(time)},
                 {"lastTimestamp", format_time(time)}});
  client_.create(events.collection(about.key.ns), object);
}

}  // namespace tensor::kube
