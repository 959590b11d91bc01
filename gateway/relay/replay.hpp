#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tensor::gateway {

// The last bytes of a stream, kept so that those lost with a connection can be sent again.
class Replay {
 public:
  explicit Replay(std::size_t capacity) : capacity_(capacity) {}

  void append(std::string_view bytes);
  // What follows the stream's first `offset` bytes, unless some of it has been forgotten.
  [[nodiscard]] std::optional<std::string> since(std::uint64_t offset) const;

 private:
  std::size_t capacity_;
  std::uint64_t total_ = 0;
  std::string ring_;  // Byte n of the stream is at n % capacity_. Grows as it is needed.
};

}  // namespace tensor::gateway
