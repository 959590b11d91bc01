// LongPoll holds HTTP requests that wait for a change, such as a new membership, and answers each
// then or at its timeout. Only the gateway's event loop may use it.
#pragma once

#include <map>
#include <utility>

#include "gateway/http/connection.hpp"

namespace tensor::gateway {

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

  [[nodiscard]] bool empty() const { return waiting_.empty(); }

  // This must also be called before the LongPoll is destroyed, if the event loop goes on.
  void answer_all() {
    for (const auto& [connection, answer] : std::exchange(waiting_, {}))
      connection->respond(answer());
  }

 private:
  std::map<HttpConnectionPtr, Answer> waiting_;
};

}  // namespace tensor::gateway
