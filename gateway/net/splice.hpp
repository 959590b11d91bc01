#pragma once

#include <cstddef>
#include <string>

namespace tensor::gateway {

// Moves up to `limit` bytes from one non-blocking socket to another, without copying them through
// this process. What `to` does not take at once is put in `unsent`.
//
// Returns how many bytes it took from `from`. It reports no failure, as the ordinary read or write
// that comes next meets the same. For one thread only.
std::size_t splice_some(int from, int to, std::size_t limit, std::string& unsent);

}  // namespace tensor::gateway
