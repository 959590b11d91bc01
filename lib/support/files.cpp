#include "lib/support/files.hpp"

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <string_view>
#include <system_error>

#include <fmt/format.h>
#include <simdutf.h>

namespace tensor {
namespace {

std::string from_utf16(std::string_view bytes, bool big_endian) {
  std::u16string units(bytes.size() / 2, 0);
  std::memcpy(units.data(), bytes.data(), 2 * units.size());
  std::string text(3 * units.size(), 0);
  text.resize(big_endian ? simdutf::convert_utf16be_to_utf8_with_replacement(units, text)
                         : simdutf::convert_utf16le_to_utf8_with_replacement(units, text));
  return text;
}

[[noreturn]] void fail_to_read(const std::string& path) {
  throw InputError(fmt::format("{}: {}", path, std::generic_category().message(errno)));
}

}  // namespace

std::string normalize_text(std::string bytes) {
  const bool big_endian = bytes.starts_with("\xFE\xFF");
  if (big_endian || bytes.starts_with("\xFF\xFE")) bytes = from_utf16(bytes, big_endian);
  std::size_t kept = 0;
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    // A byte-order mark can start any line, because files may have been joined with cat.
    if ((kept == 0 || bytes[kept - 1] == '\n') && bytes.compare(at, 3, "\xEF\xBB\xBF") == 0) {
      at += 2;
      continue;
    }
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
