#include "cli/simulate/numbers.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include <re2/re2.h>

namespace tensor::cli {

std::optional<api::Milli> Numbers::read(std::string text, int line, bool quantities) {
  static const RE2 ambiguityful(R"([1-9]\d{0,2}[.,]\d{3})");
  static const RE2 grouped(
      R"([1-9]\d{0,2}(?:(,)\d{3}(?:,\d{3})*(?:\.\d+)?|(\.)\d{3}(?:\.\d{3})*(?:,\d+)?|)"
      R"((?:[ '\x{A0}\x{202F}\x{2019}]\d{3})+(?:[.,]\d+)?))");
  static const RE2 spacing(R"([ '\x{A0}\x{202F}\x{2019}])");
  if (text.starts_with('+')) text.erase(0, 1);
  const bool is_plain = text.find_first_not_of("0123456789") == text.npos;
  std::string comma;
  std::string point;
  if (!is_plain && RE2::FullMatch(text, ambiguityful) && text[text.size() - 4] != thousands_) {
    auto& first = use_of(text[text.size() - 4]).first_ambiguity;
    if (!first) first = Ambiguity{line, text};
  } else if (!is_plain) {
    if (RE2::FullMatch(text, grouped, &comma, &point)) {
      for (const char mark : comma + point) {
        use_of(mark).grouping = true;
        std::erase(text, mark);
      }
      RE2::GlobalReplace(&text, spacing, "");
    }
    if (const auto at = text.find_first_of(".,"); at != text.npos) use_of(text[at]).decimal = true;
  }
  std::ranges::replace(text, ',', '.');
  double plain = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), plain);
  if (error == std::errc() && end == text.data() + text.size()) {
    return std::isfinite(plain) ? std::optional(api::to_milli(plain)) : std::nullopt;
  }
  return quantities && !text.ends_with('E') ? api::parse_quantity(text) : std::nullopt;
}

// A file with commas between cells has decimal points, and one with semicolons decimal commas,
// unless its other numbers say otherwise. Tabs and bars are used with both.
std::optional<Numbers::Ambiguity> Numbers::ambiguity(char separator) const {
  for (const std::size_t mark : {0, 1}) {
    const auto& use = uses_.at(mark);
    const auto& other = uses_.at(1 - mark);
    auto found = use.first_ambiguity;
    if (!found) continue;
    if (!use.decimal && (use.grouping || other.decimal)) found->thousands = mark == 0 ? '.' : ',';
    const bool usual = separator == (mark == 0 ? ',' : ';') && !other.decimal;
    if (use.grouping || !(use.decimal || usual)) return found;
  }
  return std::nullopt;
}

}  // namespace tensor::cli
