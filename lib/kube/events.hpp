// EventRecorder writes Kubernetes Events on a background thread, like client-go's: a repeat raises
// a count, and a flood is dropped. It is thread-safe.
#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "lib/kube/client.hpp"
#include "lib/kube/object.hpp"

namespace tensor::kube {

struct Event {
  bool warning = false;
  std::string reason;
  std::string message;
  bool operator==(const Event&) const = default;
};

class EventRecorder {
 public:
  EventRecorder(Client& client, Clock clock, std::string component);

  void record(const Resource& resource, const Meta& about, Event event);

 private:
  struct Pending {
    Resource resource;
    Meta about;
    Event event;
    Time time;
  };
  struct Written {
    std::string name;
    int count = 0;
  };
  // Rate-limits one reason on one object, so that routine Events cannot crowd out a warning.
  struct History {
    Time refilled;  // Its whole allowance is back at this time.
    std::map<std::string, Written> by_message;
  };

  void run(const std::stop_token& stop);
  void write(const Pending& pending);

  Client& client_;
  Clock clock_;
  std::string component_;
  std::map<std::string, History> histories_;
  std::uint64_t serial_ = 0;
  std::mutex mutex_;
  std::condition_variable_any added_;
  std::deque<Pending> queue_;
  std::jthread thread_;
};

}  // namespace tensor::kube
