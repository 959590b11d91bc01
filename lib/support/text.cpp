#include "lib/support/text.hpp"

#include <cctype>
#include <charconv>

#include <absl/strings/escaping.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>
#include <simdutf.h>

namespace tensor {
namespace {

bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U; }

}  // namespace

std::vector<std::string> split(std::string_view text, char separator) {
  return absl::StrSplit(text, separator, absl::SkipEmpty());
}

std::string join(const std::vector<std::string>& pieces, std::string_view separator) {
  return absl::StrJoin(pieces, separator);
}

std::string_view trim(std::string_view text) { return absl::StripAsciiWhitespace(text); }
std::string lower_case(std::string_view text) { return absl::AsciiStrToLower(text); }
bool is_utf8(std::string_view text) { return simdutf::validate_utf8(text.data(), text.size()); }

std::optional<std::int64_t> parse_integer(std::string_view text) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

std::string head(std::string_view text, std::size_t bytes) {
  if (text.size() <= bytes) return std::string(text);
  while (bytes > 0 && continues_character(text[bytes])) --bytes;
  return std::string(text.substr(0, bytes)) + "...";
}

std::string tail(std::string_view text, std::size_t bytes) {
  if (text.size() <= bytes) return std::string(text);
  text.remove_prefix(text.size() - bytes);
  while (!text.empty() && continues_character(text[0])) text.remove_prefix(1);
  return "..." + std::string(text);
}

std::string counted(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string percent_encode(std::string_view text) {
  std::string encoded;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (std::isalnum(byte) != 0 || c == '-' || c == '.' || c == '_' || c == '~') {
      encoded += c;
    } else {
      encoded += fmt::format("%{:02X}", byte);
    }
  }
  return encoded;
}

std::string base64_encode(std::string_view bytes) { return absl::Base64Escape(bytes); }

std::optional<std::string> base64_decode(std::string_view text) {
  std::string bytes;
  return absl::Base64Unescape(text, &bytes) ? std::optional(bytes) : std::nullopt;
}

std::string host_port(std::string_view host, int port) {
  if (host.find(':') != std::string_view::npos) return fmt::format("[{}]:{}", host, port);
  return fmt::format("{}:{}", host, port);
}

}  // namespace tensor
