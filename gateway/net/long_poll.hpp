#pragma once

#include <map>
#include <utility>

#include "gateway/net/http_connection.hpp"

namespace tensor::gateway {

// Callers that wait for news. Each is answered when it comes, or when its time is up.
class LongPoll {
 public:
  using Answer = std::function<Response()>;

  LongPoll() = default;
  LongPoll(const LongPoll&) = delete;
  LongPoll& operator=(const LongPoll&) = delete;

  void add(const HttpConnectionPtr& connection, std::chrono::milliseconds timeout, Answer answer) {
    waiting_.emplace(connection, std::move(answer));
    connection->on_hangup(
        [this, weak = std::weak_ptr(connection)] { waiting_.erase(weak.lock()); });
    connection->after(timeout, [this, connection] {
      connection->respond(waiting_.extract(connection).mapped()());
    });
  }

  // Must also be called before this is destroyed, if the event loop goes on.
  void answer_all() {
    for (const auto& [connection, answer] : std::exchange(waiting_, {}))
      connection->respond(answer());
  }

 private:
  std::map<HttpConnectionPtr, Answer> waiting_;
};

}  // namespace tensor::gateway
