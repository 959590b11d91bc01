#include "cli/output.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <csignal>
#include <cstdio>
#include <set>
#include <system_error>

#include <fmt/format.h>
#include <unistd.h>
#include <yaml-cpp/emitter.h>

#include "lib/support/json.hpp"
#include "lib/support/text.hpp"

namespace tensor::cli {
namespace {

// Matches C0, DEL, C1, a byte that is no character, and the marks that reverse text's direction.
bool is_control(std::string_view character) {
  const auto between = [&](std::string_view first, std::string_view last) {
    return first <= character && character <= last;
  };
  const auto mark = [](char middle, char last) { return std::string{'\xE2', middle, last}; };
  if (character.size() == 1) return !between(" ", "~");
  return between("\xC2\x80", "\xC2\x9F") || between(mark('\x80', '\xA8'), mark('\x80', '\xAE')) ||
         between(mark('\x81', '\xA6'), mark('\x81', '\xA9'));
}

// Returns whether every reader of YAML 1.1 or 1.2 takes this for a string without quotes.
bool is_plainly_text(const std::string& text) {
  static const std::set<std::string> words{"true", "false", "yes", "no",  "on",
                                           "off",  "y",     "n",   "null"};
  const auto is_safe = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("-_./:=@").find(static_cast<char>(c)) != std::string_view::npos;
  };
  return !text.empty() &&
         (std::isalpha(static_cast<unsigned char>(text[0])) != 0 || text[0] == '/') &&
         std::ranges::all_of(text, is_safe) && !words.contains(lower_case(text));
}

void emit_text(YAML::Emitter& out, const std::string& text) {
  if (printable(text) != text) out << YAML::EscapeNonAscii;
  if (!is_plainly_text(text)) out << YAML::DoubleQuoted;
  out << text;
}

void emit(YAML::Emitter& out, const Json& value) {
  if (value.is_string()) return emit_text(out, value.get_ref<const std::string&>());
  if (value.is_null()) {
    out << YAML::Null;
  } else if (value.is_primitive()) {
    out << dump(value);
  } else if (value.is_array()) {
    out << (value.empty() ? YAML::Flow : YAML::Block) << YAML::BeginSeq;
    for (const auto& item : value) emit(out, item);
    out << YAML::EndSeq;
  } else {
    out << (value.empty() ? YAML::Flow : YAML::Block) << YAML::BeginMap;
    for (const bool names : {true, false}) {  // The key `name` is written first.
      for (const auto& [key, member] : members_at(value, {})) {
        if ((key == "name") != names) continue;
        emit_text(out, key);
        emit(out, member);
      }
    }
    out << YAML::EndMap;
  }
}

}  // namespace

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    // A character's first byte starts with as many ones as the character has bytes.
    auto character = text.substr(0, std::countl_one(static_cast<unsigned char>(text[0])));
    if (character.empty() || !is_utf8(character)) character = text.substr(0, 1);
    if (character == "\n") {
      shown += ' ';
    } else if (character == "\t" || !is_control(character)) {
      shown += character;
    } else {
      for (const char c : character)
        shown += fmt::format("\\x{:02x}", static_cast<unsigned char>(c));
    }
    text.remove_prefix(character.size());
  }
  return shown;
}

std::string format_span(Duration span) {
  const auto seconds = std::max<std::int64_t>(std::chrono::ceil<Seconds>(span).count(), 0);
  const auto minutes = seconds / 60;
  if (seconds < 600) return fmt::format("{} s", seconds);
  if (minutes < 120) return fmt::format("{} min", minutes);
  if (minutes / 60 < 72) return fmt::format("{} h {} min", minutes / 60, minutes % 60);
  return fmt::format("{} d", minutes / 60 / 24);
}

std::string table(const std::vector<Row>& rows, bool colour) {
  constexpr std::array<const char*, 4> codes{"", "\x1b[32m", "\x1b[33m", "\x1b[31m"};
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()), 1);
    for (std::size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], printable(row[i].text).size());
    }
  }
  std::string text;
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      const bool last = i + 1 == row.size();
      const auto shown = row[i].text.empty() && !last ? "-" : printable(row[i].text);
      const bool painted = colour && row[i].tone != Tone::Plain;
      text += painted ? codes.at(static_cast<std::size_t>(row[i].tone)) + shown + "\x1b[0m" : shown;
      if (!last) text.append(widths[i] + 2 - shown.size(), ' ');
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string to_json(const Json& value) {
  return value.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

std::string to_yaml(const Json& value) {
  YAML::Emitter out;
  out.SetNullFormat(YAML::LowerNull);
  emit(out, value);
  return std::string(out.c_str(), out.size()) + "\n";
}

void ObjectPrinter::add(const Json& object) {
  const char* before_first = json_ ? R"({"apiVersion": "v1", "kind": "List", "items": [)" : "";
  print(std::exchange(started_, true) ? (json_ ? "," : "---\n") : before_first);
  print(json_ ? to_json(object) : to_yaml(object));
}

void ObjectPrinter::finish() const {
  if (json_ && started_) print("]}\n");
}

bool is_terminal() { return isatty(STDOUT_FILENO) == 1; }

bool wants_colour() {
  const char* refused = std::getenv("NO_COLOR");
  const char* terminal = std::getenv("TERM");
  return is_terminal() && (refused == nullptr || *refused == '\0') &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) {
    return;
  }
  if (errno == EPIPE) std::_Exit(128 + SIGPIPE);  // The reader, such as head, has had enough.
  throw std::system_error(errno, std::generic_category(), "cannot write the output");
}

void say(std::string_view line) { print(printable(line) + "\n"); }

void tell(std::string_view level, std::string_view line) {
  std::fputs(fmt::format("{}: {}\n", level, printable(line)).c_str(), stderr);
}

}  // namespace tensor::cli
