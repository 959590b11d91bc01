#include "domain/api/quantity.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include <fmt/format.h>

#include "lib/support/json.hpp"
#include "lib/support/text.hpp"

namespace tensor::api {
namespace {

using Wide = unsigned __int128;
constexpr Milli largest = std::numeric_limits<Milli>::max();

struct Scale {
  std::int64_t tens = 0;
  std::size_t kibis = 0;
};

std::optional<Scale> parse_suffix(std::string_view suffix) {
  if (suffix.empty()) return Scale{};
  if (suffix.size() == 1) {
    const auto place = std::string_view("num kMGTPE").find(suffix[0]);
    if (place == std::string_view::npos || suffix == " ") return std::nullopt;
    return Scale{.tens = 3 * (static_cast<std::int64_t>(place) - 3)};
  }
  if (const auto place = std::string_view("KMGTPE").find(suffix[0]);
      suffix.substr(1) == "i" && place != std::string_view::npos) {
    return Scale{.kibis = place + 1};
  }
  if (suffix[0] != 'e' && suffix[0] != 'E') return std::nullopt;
  const auto exponent = parse_integer(suffix.substr(suffix[1] == '+' ? 2 : 1));
  if (!exponent) return std::nullopt;
  return Scale{.tens = std::clamp<std::int64_t>(*exponent, -200, 200)};
}

}  // namespace

std::optional<Milli> parse_quantity(std::string_view text) {
  const bool negative = text.starts_with('-');
  if (negative || text.starts_with('+')) text.remove_prefix(1);
  const auto number = text.substr(0, text.find_first_not_of("0123456789."));
  const auto points = static_cast<std::size_t>(std::ranges::count(number, '.'));
  const auto scale = parse_suffix(text.substr(number.size()));
  if (!scale || points > 1 || number.size() == points) return std::nullopt;

  Wide value = 0;
  auto tens = scale->tens + 3;
  bool in_fraction = false;
  for (const char c : number) {
    if (c == '.') {
      in_fraction = true;
    } else if (value < largest) {
      value = value * 10 + (c - '0');
      tens -= in_fraction ? 1 : 0;
    } else if (!in_fraction) {
      ++tens;
    }
  }
  value <<= 10 * scale->kibis;
  for (; tens > 0 && value < largest; --tens) value *= 10;
  for (; tens < 0; ++tens) value = (value + 9) / 10;
  return (negative ? -1 : 1) * static_cast<Milli>(std::min<Wide>(value, largest));
}

std::optional<Milli> read_quantity(const Json& value) {
  return parse_quantity(value.is_number() ? dump(value) : text_at(value, {}));
}

Milli to_milli(double value) { return std::llround(std::clamp(value * 1000, -9e18, 9e18)); }

std::string format_number(Milli value) {
  return fmt::format("{}", static_cast<double>(value) / 1000);
}

std::string format_bytes(Milli value) {
  double amount = static_cast<double>(value) / 1000;
  const char* unit = "";
  for (const char* larger : {"Ki", "Mi", "Gi", "Ti"}) {
    if (amount < 1024) break;
    amount /= 1024;
    unit = larger;
  }
  return fmt::format("{}{}", std::round(amount * 10) / 10, unit);
}

}  // namespace tensor::api
