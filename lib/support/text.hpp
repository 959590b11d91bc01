// Holds the small, pure string functions that all our programs share.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tensor {

// Returns the non-empty pieces between separators.
[[nodiscard]] std::vector<std::string> split(std::string_view text, char separator);
[[nodiscard]] std::string join(const std::vector<std::string>& pieces, std::string_view separator);
[[nodiscard]] std::string_view trim(std::string_view text);
[[nodiscard]] std::string lower_case(std::string_view text);
[[nodiscard]] bool is_utf8(std::string_view text);

// Reads a whole decimal number and nothing else.
[[nodiscard]] std::optional<std::int64_t> parse_integer(std::string_view text);

// These keep the first or last `bytes` bytes, cut between characters, and mark the cut with "...".
[[nodiscard]] std::string head(std::string_view text, std::size_t bytes);
[[nodiscard]] std::string tail(std::string_view text, std::size_t bytes);

// Writes a count with its noun, as in "1 pod" or "2 pods".
[[nodiscard]] std::string counted(std::int64_t count, std::string_view noun);

// Escapes text so that it can be one segment of a URL's path, or one query value.
[[nodiscard]] std::string percent_encode(std::string_view text);
[[nodiscard]] std::string base64_encode(std::string_view bytes);
[[nodiscard]] std::optional<std::string> base64_decode(std::string_view text);

// Writes host:port, with an IPv6 address in brackets.
[[nodiscard]] std::string host_port(std::string_view host, int port);

}  // namespace tensor
