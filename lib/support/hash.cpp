#include "lib/support/hash.hpp"

#include <cstdint>

#include <fmt/format.h>

namespace tensor {

std::string short_hash(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325U;  // 64-bit FNV-1a, folded to 40 bits.
  for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3U;
  return fmt::format("{:010x}", (hash ^ hash >> 40U) & 0xFFFFFFFFFFU);
}

}  // namespace tensor
