// Watcher lists and then watches one kind of object on a thread of its own, through any failure,
// like client-go's Reflector. Informers and the gateway use it.
#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <thread>

#include "lib/kube/client.hpp"
#include "lib/kube/decode.hpp"

namespace tensor::kube {

struct WatchOptions {
  std::string label;  // If set, only objects with this label are watched.
  std::string name;   // If set, only the object of this name is watched.
  // The server ends each watch after one to one and a half times this, and we give up shortly
  // after. It is short because a dead connection looks the same as a quiet one.
  Seconds timeout{20};
};

// Receives the results of lists and watches, on the watcher's thread.
struct WatchHandler {
  std::function<void()> begin_list;
  std::function<void(const Json&)> list_item;
  std::function<void(std::uint64_t version)> end_list;
  std::function<void(const Json&, bool deleted)> event;
  IsKnown is_known;  // If this says yes, `event` is not called.
};

class Watcher {
 public:
  // An empty namespace means all of them.
  Watcher(Client& client, Resource resource, std::string ns, WatchOptions options,
          WatchHandler handler);

  void start();
  void stop();

  [[nodiscard]] bool synced() const { return synced_; }
  // Returns whether the server has not been heard for several whole watches.
  [[nodiscard]] bool stalled() const;

 private:
  void run(const std::stop_token& stop);
  void list(const std::stop_token& stop);
  void watch(const std::stop_token& stop);
  void take_event(std::string_view line);
  [[nodiscard]] std::string target(const std::string& query) const;

  Client& client_;
  Resource resource_;
  std::string ns_;
  WatchOptions options_;
  WatchHandler handler_;
  std::string version_;  // The watch resumes here. If empty, a list is due.
  std::atomic<bool> synced_ = false;
  std::atomic<Monotonic::time_point> last_heard_ = Monotonic::time_point::max();
  std::jthread thread_;
};

}  // namespace tensor::kube
