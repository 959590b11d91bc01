#include "cli/simulate/trace.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include <fmt/format.h>

#include "cli/manifest/manifest.hpp"
#include "lib/support/text.hpp"

namespace tensor::cli {
namespace {

constexpr int max_lines_above_header = 100;
constexpr std::size_t max_columns = 20'000;
constexpr double max_seconds = 1e11;
constexpr auto npos = std::string_view::npos;

// Strips the spaces around a cell, no-break spaces included.
std::string_view bare(std::string_view cell) {
  constexpr std::string_view no_break = "\xC2\xA0";
  for (cell = trim(cell); cell.starts_with(no_break);) cell = trim(cell.substr(2));
  while (cell.ends_with(no_break)) cell = trim(cell.substr(0, cell.size() - 2));
  return cell;
}

// "Pending tasks" names the column pending_tasks.
std::string column_key(std::string_view cell) {
  auto key = lower_case(head(cell, 300));
  std::ranges::replace_if(key, [](char c) { return c == ' ' || c == '-'; }, '_');
  return key;
}

// Splits text into records by RFC 4180. A cell's inner quotes stay doubled: no number has any.
struct Records {
  std::string_view rest;
  char separator = ',';
  int next_line = 1;
  int line = 0;  // The last record began on this line.
  std::vector<std::string_view> cells;
  bool unclosed = false;

  bool next() {
    line = next_line++;
    cells.clear();
    if (rest.empty()) return false;
    for (bool more = true; more;) {
      const auto cell = take_cell();
      if (cells.size() < max_columns) cells.push_back(bare(cell));
      more = rest.starts_with(separator);
      rest.remove_prefix(rest.empty() ? 0 : 1);
    }
    while (!cells.empty() && cells.back().empty()) cells.pop_back();
    return true;
  }

  std::string_view take_cell() {
    const auto start = std::min(rest.find_first_not_of(' '), rest.size());
    auto close = npos;
    if (rest.substr(start).starts_with('"')) {
      close = rest.find('"', start + 1);
      while (close != npos && rest.substr(close).starts_with("\"\""))
        close = rest.find('"', close + 2);
      unclosed |= close == npos;
    }
    auto end = close == npos ? 0 : close;
    while (end < rest.size() && rest[end] != separator && rest[end] != '\n') ++end;
    auto cell = rest.substr(0, end);
    next_line += static_cast<int>(std::ranges::count(cell, '\n'));
    if (close != npos && trim(cell.substr(close + 1)).empty()) {
      cell = cell.substr(start + 1, close - start - 1);
    }
    rest.remove_prefix(end);
    return cell;
  }
};

// Notes how one decimal mark, the point or the comma, has been used.
struct MarkUse {
  bool surely_decimal = false;
  int doubtful_line = 0;  // A number such as 1,234, which may be thousands, first stood here.
  std::string doubtful_number;
};

class TraceReader {
 public:
  TraceReader(std::string_view text, const std::string& source,
              const std::vector<std::string>& metrics)
      : source_(source), names_(metrics), records_{text} {
    names_.insert(names_.begin(), "seconds");
  }

  Trace read() {
    find_header();
    const auto width = records_.cells.size();
    Trace trace;
    trace.totals.resize(names_.size() - 1);
    while (records_.next()) {
      const auto& cells = records_.cells;
      if (records_.unclosed) fail("a quote is never closed");
      // A spreadsheet's #N/A is no comment.
      if (cells.empty() || cells[0].starts_with(cells.size() == 1 ? "#" : "# ")) continue;
      if (cells.size() > width) {
        fail(fmt::format("this row has {} cells, and the header has {}{}", cells.size(), width,
                         records_.separator == ',' ? "; with decimal commas, separate by ;" : ""));
      }
      const Duration time(read_cell(0));
      if (!trace.times.empty() && time <= trace.times.back()) {
        settle_marks();  // Thousands that were read as a fraction would be the real cause.
        fail(fmt::format("seconds must rise from row to row, but {} follows {}",
                         api::format_number(time.count()),
                         api::format_number(trace.times.back().count())));
      }
      trace.times.push_back(time);
      for (std::size_t i = 1; i < names_.size(); ++i) trace.totals[i - 1].push_back(read_cell(i));
    }
    if (trace.times.empty()) throw InputError(source_ + ": there are no rows below the header");
    settle_marks();
    return trace;
  }

 private:
  [[noreturn]] void fail(const std::string& cause, int line = 0) const {
    throw InputError(fmt::format("{}:{}: {}", source_, line == 0 ? records_.line : line, cause));
  }

  // The header is the first line to name every column. Failing that, the closest one is blamed.
  void find_header() {
    Records best = records_;
    std::vector<std::string> best_keys;
    std::pair<std::size_t, std::size_t> best_score;
    auto rest = records_.rest;
    for (int line = 1; line <= max_lines_above_header && best_score.first < names_.size(); ++line) {
      for (const char separator : {',', ';', '\t', '|'}) {
        Records tried{rest, separator, line};
        tried.next();
        std::vector<std::string> keys(tried.cells.size());
        std::ranges::transform(tried.cells, keys.begin(), column_key);
        std::pair<std::size_t, std::size_t> score;  // These count exact and near names.
        for (const auto& name : names_) {
          score.first += std::ranges::count(keys, column_key(name)) > 0 ? 1 : 0;
          score.second += nearest(name, keys).empty() ? 0 : 1;
        }
        if (score > best_score)
          std::tie(best, best_keys, best_score) = std::tie(tried, keys, score);
      }
      const auto end = rest.find('\n');
      if (end == npos) break;
      rest.remove_prefix(end + 1);
    }
    if (best_keys.empty()) fail("there is no header with the columns " + join(names_, ", "), 1);
    records_ = best;
    for (const auto& name : names_) columns_.push_back(column_of(name, best_keys));
  }

  [[nodiscard]] std::size_t column_of(const std::string& name,
                                      const std::vector<std::string>& keys) const {
    const auto key = column_key(name);
    const auto count = std::ranges::count(keys, key);
    if (count > 1) fail("the header has two columns named " + name);
    if (count == 0) {
      const auto near = nearest(key, keys);
      fail(near.empty()
               ? fmt::format("the header has no column {}; it needs {}", name, join(names_, ", "))
               : fmt::format("the header has {}; did you mean {}?", near, name));
    }
    return std::ranges::find(keys, key) - keys.begin();
  }

  api::Milli read_cell(std::size_t name) {
    const auto column = columns_[name];
    const auto cell = column < records_.cells.size() ? records_.cells[column] : "";
    if (cell.empty()) fail(names_[name] + " is empty");
    std::string number(cell.substr(cell.starts_with('+') ? 1 : 0));
    note_mark(number);
    std::ranges::replace(number, ',', '.');
    double plain = 0;
    const auto [end, error] = std::from_chars(number.data(), number.data() + number.size(), plain);
    std::optional<api::Milli> value;
    if (error == std::errc() && end == number.data() + number.size()) {
      if (std::isfinite(plain)) value = api::to_milli(plain);
    } else if (name > 0 && !number.ends_with('E')) {  // In seconds, 5m would not mean minutes.
      value = api::parse_quantity(number);
    }
    if (!value) {
      fail(fmt::format("{} is \"{}\"; write a number such as {}, with no thousands separator",
                       names_[name], head(cell, 40), name == 0 ? "90 or 1.5" : "1.5, 500m or 2Gi"));
    }
    if (name == 0 && std::abs(plain) > max_seconds) fail("seconds is past the limit of 1e11");
    if (name > 0 && value < 0) fail(fmt::format("{} is {}, below 0", names_[name], head(cell, 40)));
    return *value;
  }

  void note_mark(const std::string& number) {
    const auto at = number.find_first_of(".,");
    if (at == npos) return;
    auto& use = marks_.at(number[at] == ',' ? 1 : 0);
    const bool may_group = at >= 1 && at <= 3 && number[0] != '0' && number.size() == at + 4 &&
                           std::isdigit(static_cast<unsigned char>(number.back())) != 0;
    if (!may_group) use.surely_decimal = true;
    if (may_group && use.doubtful_line == 0) use = {use.surely_decimal, records_.line, number};
  }

  // 1,234 was read as a fraction. That must follow from the separator or from other numbers.
  void settle_marks() const {
    const std::size_t usual = records_.separator == ';' ? 1 : 0;
    for (const std::size_t mark : {0, 1}) {
      const auto& use = marks_.at(mark);
      if (use.doubtful_line == 0 || use.surely_decimal) continue;
      if (mark == usual && !marks_.at(1 - mark).surely_decimal) continue;
      fail(fmt::format("{} may be a fraction or thousands; save the trace with no thousands "
                       "separator, and with one decimal mark",
                       use.doubtful_number),
           use.doubtful_line);
    }
  }

  const std::string& source_;
  std::vector<std::string> names_;
  std::vector<std::size_t> columns_;
  Records records_;
  std::array<MarkUse, 2> marks_;
};

}  // namespace

Trace parse_trace(std::string_view text, const std::string& source,
                  const std::vector<std::string>& metrics) {
  return TraceReader(text, source, metrics).read();
}

}  // namespace tensor::cli
