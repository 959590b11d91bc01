// Dates reads one column of dates and times. Which of 02/03 is the month shows only in the whole
// column, so every spelling that has fitted so far is followed to the end. It does no I/O.
#pragma once

#include <string>
#include <vector>

#include "lib/support/clock.hpp"

namespace tensor::cli {

class Dates {
 public:
  Dates();

  // Returns false if the text fits no spelling that the earlier ones had.
  [[nodiscard]] bool add(const std::string& text);
  // Returns each different way to read the column, as times since its first row.
  [[nodiscard]] std::vector<std::vector<Duration>> readings() const;

 private:
  struct Spelling {
    std::string date;
    std::string last_format;
    std::vector<Duration> times;
  };

  std::vector<Spelling> spellings_;
};

}  // namespace tensor::cli
