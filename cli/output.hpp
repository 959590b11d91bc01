#pragma once

// Everything that is printed goes through here.

#include <string>
#include <string_view>
#include <vector>

#include "lib/support/clock.hpp"
#include "lib/support/json_fwd.hpp"

namespace tensor::cli {

// One line that cannot steer a terminal: control characters and broken UTF-8 are spelt out.
[[nodiscard]] std::string printable(std::string_view text);

// 45 s, 12 min, 3 h 20 min, 5 d.
[[nodiscard]] std::string format_span(Duration span);

enum class Tone { Plain, Good, Busy, Bad };

struct Cell {
  std::string text;
  Tone tone = Tone::Plain;
};
using Row = std::vector<Cell>;

// Aligned, printable columns. An empty cell before the last one shows as "-".
[[nodiscard]] std::string table(const std::vector<Row>& rows, bool colour = false);

[[nodiscard]] std::string to_json(const Json& value);
[[nodiscard]] std::string to_yaml(const Json& value);

// Prints objects one by one: as YAML documents, or with the format json as a List.
class ObjectPrinter {
 public:
  explicit ObjectPrinter(std::string_view format) : json_(format == "json") {}
  void add(const Json& object);
  void finish() const;

 private:
  bool json_;
  bool started_ = false;
};

[[nodiscard]] bool is_terminal();
[[nodiscard]] bool wants_colour();

// To standard output, as it is and at once.
void print(std::string_view text);
// One printable line, on standard output.
void say(std::string_view line);
// One printable line on standard error, such as "warning: ...".
void tell(std::string_view level, std::string_view line);

}  // namespace tensor::cli
