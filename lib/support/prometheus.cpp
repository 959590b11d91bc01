#include "lib/support/prometheus.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <stdexcept>

#include "lib/support/text.hpp"

namespace tensor {
namespace {

// `rest` is what follows a series' name: labels, a value, and perhaps a time.
std::optional<double> read_value(std::string_view rest) {
  rest = trim(rest);
  if (rest.starts_with('{')) {
    std::size_t at = 0;
    for (bool quoted = false; at < rest.size() && (quoted || rest[at] != '}'); ++at) {
      if (rest[at] == '"') quoted = !quoted;
      if (rest[at] == '\\') ++at;
    }
    rest = trim(rest.substr(std::min(at + 1, rest.size())));
  }
  const auto number = rest.substr(0, rest.find_first_of(" \t"));
  double value = 0;
  const auto [end, error] = std::from_chars(number.data(), number.data() + number.size(), value);
  if (error != std::errc() || end != number.data() + number.size() || !std::isfinite(value) ||
      value < 0) {
    return std::nullopt;
  }
  return value;
}

}  // namespace

std::map<std::string, double> parse_exposition(std::string_view text,
                                               const std::vector<std::string>& names) {
  std::map<std::string, double> values;
  while (!text.empty()) {
    const auto length = std::min(text.find('\n'), text.size());
    const auto line = trim(text.substr(0, length));
    text.remove_prefix(std::min(length + 1, text.size()));
    const auto name = std::ranges::find(names, line.substr(0, line.find_first_of("{ \t")));
    if (name == names.end()) continue;
    const auto value = read_value(line.substr(name->size()));
    if (!value) throw std::runtime_error(*name + " is not a number from 0 up");
    values[*name] += *value;
  }
  for (const auto& name : names) {
    if (!values.contains(name)) throw std::runtime_error("its metrics have no " + name);
  }
  return values;
}

}  // namespace tensor
