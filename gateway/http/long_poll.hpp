// LongPoll holds HTTP requests that wait for a change, such as a new membership, and answers each
// then or at its timeout. Only the gateway's event loop may use it.
#pragma once

#include <map>
#include <utility>

#include "gateway/http/connection.hpp"

namespace tensor::gateway {

class LongPoll {
 public:
  using MakeResponse = std::function<Response()>;

  LongPoll() = default;
  LongPoll(const LongPoll&) = delete;
  LongPoll& operator=(const LongPoll&) = delete;

  void add(const HttpConnectionPtr& connection, std::chrono::milliseconds timeout,
           MakeResponse make) {
    waiting_.emplace(connection, std::move(make));
    connection->on_hangup(
        [this, weak = std::weak_ptr(connection)] { waiting_.erase(weak.lock()); });
    connection->after(timeout, [this, connection] {
      connection->respond(waiting_.extract(connection).mapped()());
    });
  }

  [[nodiscard]] bool empty() const { return waiting_.empty(); }

  // Ends every wait. Call it before destroying a LongPoll whose event loop goes on.
  void respond_to_all() {
    for (const auto& [connection, make] : std::exchange(waiting_, {})) connection->respond(make());
  }

 private:
  std::map<HttpConnectionPtr, MakeResponse> waiting_;
};

}  // namespace tensor::gateway
