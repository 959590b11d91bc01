// Records splits a table's text into rows of cells, with libcsv, and keeps each row's line.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct csv_parser;

namespace tensor::cli {

class Records {
 public:
  Records(std::string_view text, char separator, int first_line);

  // Reads the next row, or returns false at the end.
  bool next();

  // The cells have no spaces around them, and empty ones at the end are left out.
  std::vector<std::string> cells;
  std::string_view text;  // The row as written, which quotes may spread over lines.
  int line = 0;           // The row began on this line.
  bool unclosed = false;  // The text ended within quotes.

 private:
  std::unique_ptr<csv_parser, void (*)(csv_parser*)> parser_;
  std::string_view rest_;
  int next_line_;
};

}  // namespace tensor::cli
