#pragma once

#include <map>
#include <utility>

#include "gateway/net/caller.hpp"

namespace tensor::gateway {

// Callers that wait for news. Each is answered when it comes, or when its time is up.
class LongPoll {
 public:
  using Answer = std::function<Response()>;

  LongPoll() = default;
  LongPoll(const LongPoll&) = delete;
  LongPoll& operator=(const LongPoll&) = delete;

  void add(const CallerPtr& caller, std::chrono::milliseconds timeout, Answer answer) {
    waiting_.emplace(caller, std::move(answer));
    caller->on_hangup([this, weak = std::weak_ptr(caller)] { waiting_.erase(weak.lock()); });
    caller->after(timeout,
                  [this, caller] { caller->respond(waiting_.extract(caller).mapped()()); });
  }

  // Must also be called before this is destroyed, if the event loop goes on.
  void answer_all() {
    for (const auto& [caller, answer] : std::exchange(waiting_, {})) caller->respond(answer());
  }

 private:
  std::map<CallerPtr, Answer> waiting_;
};

}  // namespace tensor::gateway
