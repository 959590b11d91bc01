#include "cli/simulate/records.hpp"

#include <algorithm>

#include <csv.h>

#include "lib/support/text.hpp"

namespace tensor::cli {
namespace {

constexpr std::size_t max_columns = 20'000;

// Strips the spaces around a cell, no-break spaces included.
std::string_view bare(std::string_view cell) {
  constexpr std::string_view no_break = "\xC2\xA0";
  for (cell = trim(cell); cell.starts_with(no_break);) cell = trim(cell.substr(2));
  while (cell.ends_with(no_break)) cell = trim(cell.substr(0, cell.size() - 2));
  return cell;
}

void add_cell(void* bytes, std::size_t size, void* records) {
  auto& cells = static_cast<Records*>(records)->cells;
  if (cells.size() < max_columns) cells.emplace_back(bare({static_cast<const char*>(bytes), size}));
}

void end_row(int, void* records) { static_cast<Records*>(records)->unclosed = false; }

void release(csv_parser* parser) {
  csv_free(parser);
  delete parser;
}

}  // namespace

Records::Records(std::string_view whole, char separator, int first_line)
    : parser_(new csv_parser, release), rest_(whole), next_line_(first_line) {
  csv_init(parser_.get(), CSV_REPALL_NL);
  csv_set_delim(parser_.get(), separator);
  csv_set_blk_size(parser_.get(), 1U << 20U);  // A cell's buffer grows by this much at a time.
}

bool Records::next() {
  if (rest_.empty()) return false;
  line = next_line_;
  cells.clear();
  text = rest_;
  for (unclosed = true; unclosed && !rest_.empty(); ++next_line_) {
    const auto length = std::min(rest_.find('\n'), rest_.size());
    csv_parse(parser_.get(), rest_.data(), length, add_cell, end_row, this);
    csv_parse(parser_.get(), "\n", 1, add_cell, end_row, this);
    rest_.remove_prefix(std::min(length + 1, rest_.size()));
  }
  text.remove_suffix(rest_.size());
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return true;
}

}  // namespace tensor::cli
