// Finds a trace's columns in a row of headings, as dashboards, query tools and spreadsheets word
// them. These are pure functions.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace tensor::cli {

struct Header {
  std::size_t time = 0;
  std::optional<std::size_t> time_of_day;  // Set if the date has a column of its own.
  std::string time_name = "seconds";
  std::vector<std::size_t> metrics;
  std::size_t width = 0;

  std::string fault;  // Why the row is no usable header, or empty if it is one.
  int likeness = 0;   // If no row is usable, the error names the one that scores highest.
};

[[nodiscard]] Header read_header(const std::vector<std::string>& cells,
                                 const std::vector<std::string>& metrics);

}  // namespace tensor::cli
