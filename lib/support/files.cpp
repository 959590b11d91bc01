#include "lib/support/files.hpp"

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <string_view>
#include <system_error>

#include <fmt/format.h>

namespace tensor {
namespace {

void append_utf8(std::string& text, char32_t code) {
  const unsigned extra = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  constexpr std::array<unsigned, 4> lead{0x00, 0xC0, 0xE0, 0xF0};
  text += static_cast<char>(lead.at(extra) | code >> (6 * extra));
  for (unsigned i = extra; i-- > 0;) text += static_cast<char>(0x80U | (code >> (6 * i) & 0x3FU));
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](std::size_t at) -> char32_t {
    const unsigned first = static_cast<unsigned char>(bytes[at]);
    const unsigned second = static_cast<unsigned char>(bytes[at + 1]);
    return big_endian ? first << 8U | second : second << 8U | first;
  };
  std::string text;
  for (std::size_t at = 0; at + 1 < bytes.size(); at += 2) {
    char32_t code = unit(at);
    if ((code & 0xFC00U) == 0xD800U && at + 3 < bytes.size()) {
      at += 2;
      code = 0x10000 + ((code & 0x3FFU) << 10U | (unit(at) & 0x3FFU));
    }
    append_utf8(text, code);
  }
  return text;
}

[[noreturn]] void fail_to_read(const std::string& path) {
  throw InputError(fmt::format("{}: {}", path, std::generic_category().message(errno)));
}

}  // namespace

std::string normalize_text(std::string bytes) {
  // Without a BOM, UTF-16 shows by the zero half of its first character.
  const bool wide = bytes.size() >= 2 && (bytes[0] == '\0') != (bytes[1] == '\0');
  if (wide || bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    bytes = from_utf16(bytes, bytes[0] == '\0' || bytes[0] == '\xFE');
  }
  std::size_t kept = 0;
  for (std::size_t at = bytes.starts_with("\xEF\xBB\xBF") ? 3 : 0; at < bytes.size(); ++at) {
    if (bytes[at] == '\r' && bytes[at + 1] == '\n') continue;
    bytes[kept++] = bytes[at] == '\r' ? '\n' : bytes[at];
  }
  bytes.resize(kept);
  return bytes;
}

std::string source_name(const std::string& path) { return path == "-" ? "stdin" : path; }

std::string read_text(const std::string& path, std::size_t max_bytes) {
  const auto close = [](std::FILE* file) {
    if (file != stdin) std::fclose(file);
  };
  const std::unique_ptr<std::FILE, decltype(close)> file(
      path == "-" ? stdin : std::fopen(path.c_str(), "rbe"), close);
  const auto name = source_name(path);
  if (!file) fail_to_read(name);
  std::string bytes;
  std::array<char, 16384> buffer{};
  while (const auto count = std::fread(buffer.data(), 1, buffer.size(), file.get())) {
    bytes.append(buffer.data(), count);
    if (bytes.size() > max_bytes) {
      throw InputError(fmt::format("{}: larger than the limit of {} KiB", name, max_bytes / 1024));
    }
  }
  if (std::ferror(file.get()) != 0) fail_to_read(name);
  return normalize_text(std::move(bytes));
}

}  // namespace tensor
