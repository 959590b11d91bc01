#include "lib/support/clock.hpp"

#include <ctime>

#include <fmt/format.h>

namespace tensor {
namespace {

std::string date_and_time(Time time) {
  const std::time_t seconds = std::chrono::floor<Seconds>(time).time_since_epoch().count();
  std::tm parts{};
  gmtime_r(&seconds, &parts);
  return fmt::format("{:04}-{:02}-{:02}T{:02}:{:02}:{:02}", parts.tm_year + 1900, parts.tm_mon + 1,
                     parts.tm_mday, parts.tm_hour, parts.tm_min, parts.tm_sec);
}

bool is_digit(char c) { return c >= '0' && c <= '9'; }

// In `shape`, a 0 stands for any digit.
bool has_shape(std::string_view text, std::string_view shape) {
  if (text.size() < shape.size()) return false;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == '0' ? !is_digit(text[i]) : shape[i] != text[i]) return false;
  }
  return true;
}

int digits_at(std::string_view text, std::size_t start, std::size_t count) {
  int value = 0;
  for (const char c : text.substr(start, count)) value = value * 10 + (c - '0');
  return value;
}

}  // namespace

Time wall_time() { return std::chrono::floor<Duration>(std::chrono::system_clock::now()); }

std::string format_time(Time time) { return date_and_time(time) + "Z"; }

std::string format_micro_time(Time time) {
  const auto fraction = time - std::chrono::floor<Seconds>(time);
  return fmt::format("{}.{:03}000Z", date_and_time(time), fraction.count());
}

std::optional<Time> parse_time(std::string_view text) {
  using namespace std::chrono;
  constexpr std::string_view shape = "0000-00-00T00:00:00";
  if (!has_shape(text, shape)) return std::nullopt;
  const auto date = year(digits_at(text, 0, 4)) / digits_at(text, 5, 2) / digits_at(text, 8, 2);
  if (!date.ok()) return std::nullopt;
  Time time = sys_days(date) + hours(digits_at(text, 11, 2)) + minutes(digits_at(text, 14, 2)) +
              seconds(digits_at(text, 17, 2));
  text.remove_prefix(shape.size());
  if (text.starts_with('.')) {
    text.remove_prefix(1);
    for (int scale = 100; !text.empty() && is_digit(text[0]); scale /= 10) {
      time += Duration((text[0] - '0') * scale);
      text.remove_prefix(1);
    }
  }
  if (text == "Z") return time;
  if (text.size() != 6 || !(has_shape(text, "+00:00") || has_shape(text, "-00:00"))) {
    return std::nullopt;
  }
  const auto offset = hours(digits_at(text, 1, 2)) + minutes(digits_at(text, 4, 2));
  return text[0] == '+' ? time - offset : time + offset;
}

}  // namespace tensor
