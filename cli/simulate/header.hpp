// Finds a trace's columns in a row of headings, as dashboards, query tools and spreadsheets word
// them. These are pure functions.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace tensor::cli {

struct Header {
  std::size_t time = 0;
  std::optional<std::size_t> time_of_day;  // This is set if the date has a column of its own.
  std::string time_name = "seconds";
  std::vector<std::size_t> metrics;
  std::size_t width = 0;

  std::string fault;  // This says why the row will not do, and is empty if it will.
  int likeness = 0;   // Of rows that will not do, the likest is blamed.
};

[[nodiscard]] Header read_header(const std::vector<std::string>& cells,
                                 const std::vector<std::string>& metrics);

}  // namespace tensor::cli
