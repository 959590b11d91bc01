#include "cli/simulate/header.hpp"

#include <algorithm>

#include <fmt/format.h>
#include <re2/re2.h>

#include "cli/manifest/manifest.hpp"
#include "lib/support/text.hpp"

namespace tensor::cli {
namespace {

// Reduces "Pending Tasks (count)" and "sum(tensor_gateway_pending_tasks{job="a"})" alike to
// "pendingtasks". A unit or a function that would change the values stays, so it matches nothing.
std::string key_of(const std::string& heading) {
  static const RE2 trimmings(
      R"(\{.*\}|\bby ?\([^)]*\)|[(\[](s|secs?|seconds|utc|cores|bytes|count|total|tasks|requests)[)\]]$|)"
      R"(^sum( of)?\b|\btensor_(gateway|worker)_|[^a-z0-9])",
      RE2::Latin1);
  auto key = lower_case(head(heading, 300));
  RE2::GlobalReplace(&key, trimmings, "");
  return key;
}

class HeaderReader {
 public:
  HeaderReader(const std::vector<std::string>& cells, const std::vector<std::string>& metrics)
      : cells_(cells), metrics_(metrics), keys_(cells.size()) {
    std::ranges::transform(cells, keys_.begin(), key_of);
  }

  Header read() {
    header_.width = cells_.size();
    for (const char* name :
         {"seconds", "timestamp", "datetime", "date", "time", "elapsed", "elapsed_seconds",
          "time_seconds", "time_s", "unix_time", "epoch", "secs", "ts", "t"}) {
      if (named(name).empty()) continue;
      header_.time_name = name;
      break;
    }
    header_.time = column(header_.time_name);
    if (header_.time_name == "date" && !named("time").empty()) header_.time_of_day = column("time");
    for (const auto& metric : metrics_) header_.metrics.push_back(column(metric));
    return header_;
  }

 private:
  [[nodiscard]] std::vector<std::size_t> named(const std::string& name) const {
    const auto key = key_of(name);
    std::vector<std::size_t> exact;
    std::vector<std::size_t> alike;
    for (std::size_t i = 0; i < cells_.size(); ++i) {
      if (keys_[i] == key) (lower_case(cells_[i]) == lower_case(name) ? exact : alike).push_back(i);
    }
    return exact.empty() ? alike : exact;
  }

  std::size_t column(const std::string& name) {
    const auto found = named(name);
    const auto near = found.empty() ? nearest(name, cells_) : "";
    header_.likeness += !found.empty() ? 100 : !near.empty() ? 1 : 0;
    if (found.size() == 1) return found[0];
    if (header_.fault.empty()) {
      header_.fault = !found.empty() ? "the header has two columns named " + name
                      : near.empty()
                          ? fmt::format("the header has no column {}; it needs seconds, {}", name,
                                        join(metrics_, ", "))
                          : fmt::format("the header has {}; did you mean {}?", near, name);
    }
    return 0;
  }

  const std::vector<std::string>& cells_;
  const std::vector<std::string>& metrics_;
  std::vector<std::string> keys_;
  Header header_;
};

}  // namespace

Header read_header(const std::vector<std::string>& cells, const std::vector<std::string>& metrics) {
  return HeaderReader(cells, metrics).read();
}

}  // namespace tensor::cli
