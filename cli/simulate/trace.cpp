#include "cli/simulate/trace.hpp"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "cli/simulate/dates.hpp"
#include "cli/simulate/header.hpp"
#include "cli/simulate/numbers.hpp"
#include "cli/simulate/records.hpp"
#include "lib/support/input_error.hpp"
#include "lib/support/text.hpp"

namespace tensor::cli {
namespace {

constexpr int max_lines_above_header = 100;
// No trace lasts this long, so a larger time stamp counts milliseconds.
constexpr Duration max_time = Seconds(100'000'000'000);

std::string_view take_line(std::string_view& text) {
  const auto line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

bool is_gap(const std::string& cell) {
  static const std::set<std::string> words{"",   "-",   "nan",  "null",     "none",
                                           "na", "n/a", "#n/a", "undefined"};
  return cell.size() < 10 && words.contains(lower_case(cell));
}

class TraceReader {
 public:
  TraceReader(const std::string& source, const std::vector<std::string>& metrics,
              char thousands = 0)
      : source_(source), metrics_(metrics), thousands_(thousands), numbers_(thousands) {
    trace_.totals.resize(metrics.size());
  }

  Trace read(std::string_view whole) {
    auto text = whole;
    const int first_line = find_header(text);
    for (Records rows(text, separator_, first_line); rows.next();) {
      line_ = rows.line;
      if (rows.unclosed) fail("a quote is never closed");
      check_quoted_lines(rows.text);
      if (!is_data(rows)) continue;
      if (rows.cells.size() > header_.width) {
        fail(fmt::format("this row has {} cells, and the header has {}{}", rows.cells.size(),
                         header_.width,
                         separator_ == ',' ? "; with decimal commas, separate by ;" : ""));
      }
      rows.cells.resize(header_.width);
      read_time(rows.cells);
      for (std::size_t i = 0; i < metrics_.size(); ++i) {
        trace_.totals[i].push_back(read_total(metrics_[i], rows.cells[header_.metrics[i]]));
      }
      lines_.push_back(line_);
    }
    if (lines_.empty()) throw InputError(source_ + ": there are no rows below the header");
    if (const auto ambiguity = numbers_.ambiguity(separator_)) {
      if (ambiguity->thousands != 0 && thousands_ == 0)
        return TraceReader(source_, metrics_, ambiguity->thousands).read(whole);
      line_ = ambiguity->line;
      fail(ambiguity->number +
           " may be a fraction or thousands; save the trace with no thousands "
           "separator, and with one decimal mark");
    }
    if (dates_) settle_dates();
    check_order();
    return std::move(trace_);
  }

 private:
  [[noreturn]] void fail(const std::string& cause) const {
    throw InputError(fmt::format("{}:{}: {}", source_, line_, cause));
  }

  // Consumes `text` up to the first line that names every column. Returns the next line's number.
  int find_header(std::string_view& text) {
    header_.fault = "there is no header with the columns seconds, " + join(metrics_, ", ");
    for (int line = 1; line <= max_lines_above_header && !text.empty(); ++line) {
      const auto words = take_line(text);
      titles_.insert(trim(words));
      for (const char separator : {',', ';', '\t', '|'}) {
        Records row(words, separator, line);
        row.next();
        auto header = read_header(row.cells, metrics_);
        if (!header.fault.empty() && header.likeness <= header_.likeness) continue;
        header_ = std::move(header);
        separator_ = separator;
        line_ = line;
        if (header_.fault.empty()) return line + 1;
      }
    }
    fail(header_.fault);
  }

  // Refuses a cell that swallows rows, as happens between two stray quotes.
  void check_quoted_lines(std::string_view text) const {
    if (trim(text).find('\n') == text.npos) return;
    for (int line = line_, rows = 0; !text.empty(); ++line) {
      std::string words(take_line(text));
      std::erase(words, '"');
      Records row(words, separator_, line);
      if (!row.next() || row.cells.size() <= std::max(header_.time, header_.metrics.at(0)))
        continue;
      const auto& time = row.cells[header_.time];
      if ((Numbers().read(time, line, false) || Dates().add(time)) && ++rows > 1) {
        fail(fmt::format("a quote that opens here takes in line {}, which looks like a row", line));
      }
    }
  }

  // Returns false for a comment, or for a title or header that a concatenated file repeats.
  bool is_data(const Records& row) {
    const auto& cells = row.cells;
    if (cells.empty() || row.text.find_first_not_of("-+=|:` \n") == row.text.npos) return false;
    const bool has_digit = header_.time < cells.size() &&
                           cells[header_.time].find_first_of("0123456789") != std::string::npos;
    if (auto next = has_digit ? Header{.fault = "none"} : read_header(cells, metrics_);
        next.fault.empty()) {
      header_ = std::move(next);
      return false;
    }
    if (const auto first = lower_case(cells[0]);
        !has_digit && (first == "total" || first == "grand total"))
      return false;
    // A spreadsheet's #N/A is no comment.
    return !cells[0].starts_with(cells.size() == 1 ? "#" : "# ") &&
           !titles_.contains(trim(row.text));
  }

  void read_time(const std::vector<std::string>& cells) {
    const auto& name = header_.time_name;
    auto cell = cells[header_.time];
    if (header_.time_of_day) cell += " " + cells[*header_.time_of_day];
    if (cell.empty()) fail(name + " is empty");
    // As a quantity, 5m would not mean minutes. Under `date`, a number is a spreadsheet's day.
    const auto number = dates_ || name == "date" ? std::nullopt : numbers_.read(cell, line_, false);
    if (number) {
      Duration time(*number);
      if (lines_.empty() && name != "seconds" && time > Seconds(30'000) && time < Seconds(70'000)) {
        fail(
            fmt::format("{} is {}, which may be a spreadsheet's count of days; format it as a "
                        "date, or name the column seconds",
                        name, head(cell, 40)));
      }
      if (name != "seconds" && time > max_time) time /= 1000;
      if (time > max_time || time < -max_time) fail(name + " is past the limit of 1e11");
      trace_.times.push_back(time);
      return;
    }
    if (lines_.empty()) dates_.emplace();
    if (!dates_ || !dates_->add(cell)) {
      fail(
          fmt::format("{} is \"{}\"; write a number such as 90 or 1.5, or a date such as "
                      "2026-03-02 09:00:00, in the same way on every row",
                      name, head(cell, 40)));
    }
  }

  api::Milli read_total(const std::string& name, const std::string& cell) {
    if (is_gap(cell)) return Trace::missing;
    const auto value = numbers_.read(cell, line_, true);
    if (!value) {
      fail(fmt::format("{} is \"{}\"; write a number such as 1.5, 500m or 2Gi", name,
                       head(cell, 40)));
    }
    if (value < 0) fail(fmt::format("{} is {}, below 0", name, head(cell, 40)));
    return *value;
  }

  void settle_dates() {
    auto readings = dates_->readings();
    trace_.times = readings.at(0);
    std::erase_if(readings, [](const auto& times) {
      return !std::ranges::is_sorted(times) && !std::ranges::is_sorted(times, std::greater());
    });
    if (readings.size() > 1) {
      line_ = lines_[std::ranges::mismatch(readings[0], readings[1]).in1 - readings[0].begin()];
      fail("the day or the month may come first in these dates; write them as 2026-03-02");
    }
    if (readings.empty()) return;
    trace_.times = readings[0];
    const auto last = trace_.times.back();
    if (last >= Duration(0)) return;
    // Dashboards list the newest first.
    for (auto& time : trace_.times) time -= last;
    std::ranges::reverse(trace_.times);
    std::ranges::reverse(lines_);
    for (auto& totals : trace_.totals) std::ranges::reverse(totals);
  }

  void check_order() {
    const auto& times = trace_.times;
    const auto at = std::ranges::adjacent_find(times, std::greater_equal());
    if (at == times.end()) return;
    line_ = lines_[at - times.begin() + 1];
    fail(fmt::format("{} must rise from row to row, but {} follows {}{}", header_.time_name,
                     api::format_number(at[1].count()), api::format_number(at[0].count()),
                     dates_ ? ", in seconds from the first row" : ""));
  }

  const std::string& source_;
  const std::vector<std::string>& metrics_;
  char thousands_;
  Header header_;
  char separator_ = ',';
  std::set<std::string_view> titles_;
  int line_ = 1;
  std::vector<int> lines_;  // The line of each row of the trace.
  Numbers numbers_;
  std::optional<Dates> dates_;
  Trace trace_;
};

}  // namespace

Trace parse_trace(std::string_view text, const std::string& source,
                  const std::vector<std::string>& metrics) {
  if (std::ranges::count(text, 0) > 0) throw InputError(source + ": this is not UTF-8; save it so");
  return TraceReader(source, metrics).read(text);
}

}  // namespace tensor::cli
