#include "gateway/relay/replay.hpp"

namespace tensor::gateway {

void Replay::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const std::size_t at = total_ % capacity_;
    const auto part = bytes.substr(0, capacity_ - at);
    ring_.replace(at, part.size(), part);
    total_ += part.size();
    bytes.remove_prefix(part.size());
  }
}

std::optional<std::string> Replay::since(std::uint64_t offset) const {
  if (offset > total_ || total_ - offset > ring_.size()) return std::nullopt;
  const std::size_t length = total_ - offset;
  auto bytes = ring_.substr(offset % capacity_, length);
  bytes.append(ring_, 0, length - bytes.size());
  return bytes;
}

}  // namespace tensor::gateway
