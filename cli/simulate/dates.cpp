#include "cli/simulate/dates.hpp"

#include <algorithm>

#include <absl/time/time.h>
#include <re2/re2.h>

namespace tensor::cli {

Dates::Dates() {
  // add() has made every separator within a date a space.
  for (const char* date : {"%E4Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%b %d %Y", ""}) {
    spellings_.push_back({date});
  }
}

bool Dates::add(const std::string& text) {
  static const RE2 date_part(
      R"(^(?:[[:alpha:]]+,? )??(\d+|[[:alpha:]]+)[-/. ]+(\d+|[[:alpha:]]+)[-/., ]+(\d+)(?:[T, ]+|$))");
  static const RE2 filler(R"(\x{A0}|\x{202F}| (UTC|GMT)$)");
  auto plain = text;
  RE2::GlobalReplace(&plain, filler, " ");
  RE2::Replace(&plain, date_part, R"(\1 \2 \3 )");
  const auto fits = [&](Spelling& spelling, const std::string& format) {
    absl::Time time;
    if (format.empty() || !absl::ParseTime(format, plain, &time, nullptr)) return false;
    if (time == absl::InfiniteFuture() || time == absl::InfinitePast()) return false;
    if (absl::AbsDuration(time - absl::UnixEpoch()) > absl::Hours(24 * 366 * 8000)) return false;
    spelling.times.emplace_back(absl::ToUnixMillis(time));
    spelling.last_format = format;
    return true;
  };
  std::vector<Spelling> left;
  for (auto& spelling : spellings_) {
    bool found = fits(spelling, spelling.last_format);
    for (const char* clock : {" %H:%M:%E*S", " %H:%M:%E*S %Ez", " %H:%M", " %H:%M %Ez",
                              " %I:%M:%E*S %p", " %I:%M %p", ""}) {
      found = found || fits(spelling, spelling.date + clock);
    }
    if (found) left.push_back(std::move(spelling));
  }
  spellings_ = std::move(left);
  return !spellings_.empty();
}

std::vector<std::vector<Duration>> Dates::readings() const {
  std::vector<std::vector<Duration>> all;
  for (const auto& spelling : spellings_) {
    auto times = spelling.times;
    for (auto& time : times) time -= spelling.times.front();
    if (std::ranges::find(all, times) == all.end()) all.push_back(std::move(times));
  }
  return all;
}

}  // namespace tensor::cli
