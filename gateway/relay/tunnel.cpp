#include "gateway/relay/tunnel.hpp"

#include <array>
#include <utility>

#include "gateway/relay/splice.hpp"

namespace tensor::gateway {
namespace {

constexpr std::size_t buffer_bytes = std::size_t{256} * 1024;
constexpr std::size_t bulky_bytes = std::size_t{16} * 1024;
constexpr auto resume_within = std::chrono::seconds(30);

}  // namespace

Tunnel::Tunnel(Socket task, std::size_t replay_bytes, std::function<void()> on_close)
    : task_(std::move(task)),
      client_(task_.tcp.get_executor()),
      abandoned_(task_.tcp.get_executor()),
      on_close_(std::move(on_close)) {
  if (replay_bytes > 0) replay_.emplace(replay_bytes);
}

bool Tunnel::can_resume(std::uint64_t received) const {
  return replay_ && replay_->since(received);
}

void Tunnel::attach(HttpConnection::Raw client, const std::string& response_head,
                    std::uint64_t received) {
  detach();
  ++epoch_;
  abandoned_.cancel();
  client_ = std::move(client.socket);
  received_from_client_ += client.early_bytes.size();
  to_task_.unsent += client.early_bytes;
  to_client_.unsent = response_head + (replay_ ? replay_->since(received).value_or("") : "");
  pump_when(client_, Until::Writable, to_client_);
  pump_when(task_, Until::Writable, to_task_);
}

void Tunnel::detach() {
  ++epoch_;
  task_.tcp.cancel();
  linger_close(std::move(client_));
  abandoned_.expires_after(resume_within);
  abandoned_.async_wait([self = shared_from_this(), epoch = epoch_](std::error_code) {
    if (epoch == self->epoch_) self->close();
  });
}

void Tunnel::close() {
  const auto self = shared_from_this();  // The callback drops its owner's reference.
  ++epoch_;
  abandoned_.cancel();
  task_.tcp.close();
  linger_close(std::move(client_));
  if (const auto callback = std::exchange(on_close_, nullptr)) callback();
}

void Tunnel::pump(Flow& flow) {
  // All tunnels run on one thread and share this buffer, so an idle tunnel holds none.
  static std::array<char, buffer_bytes> buffer;
  const bool must_keep = &flow == &to_client_ && replay_;
  if (flow.bulky && flow.unsent.empty() && !must_keep && !task_.is_encrypted()) {
    const auto taken = splice_some(flow.from.tcp.native_handle(), flow.to.tcp.native_handle(),
                                   buffer_bytes, flow.unsent);
    if (taken > 0) {
      note_read(flow, taken);
      return pump_next(flow);
    }
  }
  std::error_code error;
  std::string_view bytes = flow.unsent;
  if (bytes.empty()) {
    bytes = {buffer.data(), flow.from.read_some(buffer, error)};
    if (error == asio::error::would_block) return pump_when(flow.from, Until::Readable, flow);
    if (error == asio::error::eof && &flow == &to_task_ && !replay_) {
      task_.finish_sending();  // The task may still answer.
      return;
    }
    if (error) return lost(flow.from);
    note_read(flow, bytes.size());
    if (must_keep) replay_->append(bytes);
  }
  bytes.remove_prefix(flow.to.write_some(bytes, error));
  if (error && error != asio::error::would_block) return lost(flow.to);
  std::string(bytes).swap(flow.unsent);
  pump_next(flow);
}

void Tunnel::note_read(Flow& flow, std::size_t bytes) {
  last_used_ = Monotonic::now();
  flow.bulky = bytes >= bulky_bytes;
  if (&flow == &to_task_) received_from_client_ += bytes;
}

void Tunnel::pump_next(Flow& flow) {
  if (flow.unsent.empty()) return pump_when(flow.from, Until::Readable, flow);
  pump_when(flow.to, Until::Writable, flow);
}

void Tunnel::pump_when(Socket& socket, Until ready, Flow& flow) {
  socket.when(ready, [self = shared_from_this(), epoch = epoch_, &flow] {
    if (epoch == self->epoch_) self->pump(flow);
  });
}

void Tunnel::lost(const Socket& socket) {
  if (&socket == &client_ && replay_) return detach();
  close();
}

}  // namespace tensor::gateway
