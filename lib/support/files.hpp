// Reads a user's text file within a size limit, however an editor saved it.
#pragma once

#include <string>

#include "lib/support/input_error.hpp"

namespace tensor {

// Returns the text as UTF-8 with LF line ends. UTF-16 is converted if it has a byte-order mark.
[[nodiscard]] std::string normalize_text(std::string bytes);

// Returns the name that error messages use for the file at `path`.
[[nodiscard]] std::string source_name(const std::string& path);

// Reads and normalizes a file, or standard input for "-". Throws InputError if it cannot be read,
// or is longer than `max_bytes`.
[[nodiscard]] std::string read_text(const std::string& path, std::size_t max_bytes);

}  // namespace tensor
