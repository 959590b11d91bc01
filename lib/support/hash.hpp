// Hashes text for object names and annotations. It is stable, but not cryptographic.
#pragma once

#include <string>
#include <string_view>

namespace tensor {

// Returns ten hexadecimal digits. Revisions are named by it, so it must never change.
[[nodiscard]] std::string short_hash(std::string_view text);

}  // namespace tensor
