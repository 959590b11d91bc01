// Reads a user's text file within a size limit, and defines the error for bad input.
#pragma once

#include <stdexcept>
#include <string>

namespace tensor {

// Reports a fault in what the user gave us. The message names the file or field, and the cause.
struct InputError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Text as editors save it (a BOM, UTF-16, CRLF or CR) becomes UTF-8 with LF.
[[nodiscard]] std::string normalize_text(std::string bytes);

// Returns what messages call the file at `path`.
[[nodiscard]] std::string source_name(const std::string& path);

// Reads and normalizes a file ("-" is standard input), or throws InputError, as past `max_bytes`.
[[nodiscard]] std::string read_text(const std::string& path, std::size_t max_bytes);

}  // namespace tensor
