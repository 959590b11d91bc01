// Numbers reads one table's numbers in any country's format. 1.250 may be a fraction or 1250, so it
// is read as a fraction, and ambiguity() says afterwards if the table leaves that open or wrong.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "domain/api/quantity.hpp"

namespace tensor::cli {

class Numbers {
 public:
  struct Ambiguity {
    int line = 0;
    std::string number;
    char thousands = 0;  // The number's mark, if other numbers show that it groups digits.
  };

  // If `thousands` is a point or a comma, that mark is known to group digits.
  explicit Numbers(char thousands = 0) : thousands_(thousands) {}

  // Returns nothing unless the text is a number or, if those are allowed, a quantity such as 2Gi.
  [[nodiscard]] std::optional<api::Milli> read(std::string text, int line, bool quantities);
  [[nodiscard]] std::optional<Ambiguity> ambiguity(char separator) const;

 private:
  // Notes how the point, or the comma, has been used.
  struct Use {
    bool decimal = false;
    bool grouping = false;
    std::optional<Ambiguity> first_ambiguity;
  };

  Use& use_of(char mark) { return uses_.at(mark == ',' ? 1 : 0); }

  char thousands_;
  std::array<Use, 2> uses_;
};

}  // namespace tensor::cli
