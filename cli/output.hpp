// Formats and prints the CLI's output, from any thread. say() and tell() escape control characters.
// print() does not, so pass a cluster's or a file's text through printable() first.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lib/support/clock.hpp"
#include "lib/support/json_fwd.hpp"

namespace tensor::cli {

// Makes one line of any text, with control characters and broken UTF-8 escaped.
[[nodiscard]] std::string printable(std::string_view text);

// Writes a span for people, such as 45 s, 12 min, 3 h 20 min or 5 d.
[[nodiscard]] std::string format_span(Duration span);

enum class Tone { Plain, Good, Busy, Bad };

struct Cell {
  std::string text;
  Tone tone = Tone::Plain;
};
using Row = std::vector<Cell>;

// Aligns the rows in columns. An empty cell before the last one shows as "-".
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

// Writes to standard output, unescaped and at once.
void print(std::string_view text);
// Writes one printable line to standard output.
void say(std::string_view line);
// Writes one printable line, such as "warning: ...", to standard error.
void tell(std::string_view level, std::string_view line);

}  // namespace tensor::cli
