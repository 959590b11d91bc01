// Replay is a ring buffer of the last bytes that a Tunnel sent, so that it can repeat those that
// were lost with a port-forward. It is not thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tensor::gateway {

class Replay {
 public:
  explicit Replay(std::size_t capacity) : capacity_(capacity) {}

  void append(std::string_view bytes);
  // Returns what follows the stream's first `offset` bytes, unless some has been overwritten.
  [[nodiscard]] std::optional<std::string> since(std::uint64_t offset) const;

 private:
  std::size_t capacity_;
  std::uint64_t total_ = 0;
  std::string ring_;  // Byte n of the stream is at n % capacity_.
};

}  // namespace tensor::gateway
