// Tunnel relays the bytes of one TCP connection between a task and a client. Relay owns it, and
// only the gateway's event loop may use it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "gateway/http/connection.hpp"
#include "gateway/relay/replay.hpp"
#include "lib/support/clock.hpp"

namespace tensor::gateway {

// A tunnel reads from one side only once the other has taken the last read, so a slow reader
// costs one buffer.
//
// A resumable tunnel outlives its client's connection: the client attaches another, each side says
// how much it has received, and the other repeats the rest. The task notices only a pause.
class Tunnel : public std::enable_shared_from_this<Tunnel> {
 public:
  // The tunnel is resumable unless `replay_bytes` is 0.
  Tunnel(Socket task, std::size_t replay_bytes, std::function<void()> on_close);

  // Returns whether the client can go on after the first `received` bytes.
  [[nodiscard]] bool can_resume(std::uint64_t received) const;
  // Sends `response_head`, then the task's bytes from `received` on.
  void attach(HttpConnection::Raw client, const std::string& response_head,
              std::uint64_t received = 0);
  void detach();
  void close();

  [[nodiscard]] std::uint64_t received_from_client() const { return received_from_client_; }
  [[nodiscard]] Monotonic::time_point last_used() const { return last_used_; }

 private:
  struct Flow {
    Socket& from;
    Socket& to;
    std::string unsent;
    bool bulky = false;  // Its last read was large, so the next is worth splicing.
  };

  void pump(Flow& flow);
  void note_read(Flow& flow, std::size_t bytes);
  void pump_next(Flow& flow);
  void pump_when(Socket& socket, Until ready, Flow& flow);
  void lost(const Socket& socket);

  Socket task_;
  Socket client_;
  Flow to_task_{client_, task_, {}};
  Flow to_client_{task_, client_, {}};
  std::optional<Replay> replay_;
  std::uint64_t received_from_client_ = 0;
  Monotonic::time_point last_used_ = Monotonic::now();
  asio::steady_timer abandoned_;
  std::function<void()> on_close_;
  // Handlers from an earlier epoch do nothing. Asio cannot cancel one that is already queued.
  std::uint64_t epoch_ = 0;
};

}  // namespace tensor::gateway
