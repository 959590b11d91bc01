#include "cli/simulate/plot.hpp"

#include <algorithm>
#include <cmath>

#include <absl/strings/str_replace.h>
#include <fmt/format.h>

namespace tensor::cli {
namespace {

constexpr int width = 900;
constexpr int left = 64;
constexpr int right = width - 24;
constexpr int header_height = 56;
constexpr int panel_height = 220;
constexpr int chart_height = 150;

constexpr const char* style = R"(
  rect { fill: #fff } text { fill: #1f2328 } path { fill: none; stroke-linejoin: round }
  .grid { stroke: #d8dee4 }
  .size { stroke: #0969da; stroke-width: 2 }
  .load { stroke: #e8790c; stroke-width: 1.2 }
  @media (prefers-color-scheme: dark) {
    rect { fill: #0d1117 } text { fill: #e6edf3 } .grid { stroke: #30363d } .size { stroke: #58a6ff }
  }
)";

struct Series {
  std::string label;
  bool is_load;  // False for the pool's capacity.
  std::function<double(std::size_t)> value;
};

struct Unit {
  double size;
  const char* name;
};

// Returns 1, 2 or 5 times a power of ten, such that about `count` steps cover `span`.
double tick_step(double span, int count) {
  const double rough = span / count;
  const double power = std::pow(10, std::floor(std::log10(rough)));
  for (const int multiple : {1, 2, 5}) {
    if (multiple * power >= rough) return multiple * power;
  }
  return 10 * power;
}

class Plot {
 public:
  explicit Plot(const std::vector<Duration>& times)
      : times_(times), span_(std::max(seconds_at(times.size() - 1), 0.001)) {}

  std::string svg;

  void text(double x, double y, std::string_view attributes, std::string_view words) {
    svg += fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\" {}>{}</text>\n", x, y, attributes,
                       absl::StrReplaceAll(words, {{"<", "&lt;"}, {">", "&gt;"}, {"&", "&amp;"}}));
  }

  void panel(const std::string& title, const std::vector<Series>& all, double least_step) {
    const int top = header_height + panels_++ * panel_height + 32;
    double highest = 0;
    for (const auto& series : all) {
      for (std::size_t row = 0; row < times_.size(); ++row) {
        highest = std::max(highest, series.value(row));
      }
    }
    const double step = std::max(least_step, tick_step(highest > 0 ? highest : 1, 5));
    const int steps = std::max(1, static_cast<int>(std::ceil(highest / step)));
    const auto y = [&](double value) { return top + chart_height * (1 - value / (step * steps)); };
    text(left, top - 12, R"(font-weight="bold")", title);
    for (int i = 0; i <= steps; ++i) {
      svg += fmt::format("<path class=\"grid\" d=\"M{} {:.1f}H{}\"/>\n", left, y(i * step), right);
      text(left - 8, y(i * step) + 4, R"(text-anchor="end")", fmt::format("{:g}", i * step));
    }
    time_axis(top + chart_height + 18);
    int legend = right - 150 * static_cast<int>(all.size());
    for (const auto& series : all) {
      svg += fmt::format("<path class=\"{}\" d=\"M{} {}h20{}\"/>\n",
                         series.is_load ? "load" : "size", legend, top - 16, steps_of(series, y));
      text(legend + 26, top - 12, "", series.label);
      legend += 150;
    }
  }

 private:
  [[nodiscard]] double seconds_at(std::size_t row) const {
    return std::chrono::duration<double>(times_[row] - times_.front()).count();
  }
  [[nodiscard]] double x(double seconds) const { return left + (right - left) * seconds / span_; }

  void time_axis(int y) {
    Unit unit{1, "s"};
    for (const Unit larger : {Unit{60, "min"}, Unit{3600, "h"}, Unit{86400, "d"}}) {
      if (span_ >= 4 * larger.size) unit = larger;
    }
    const double step = tick_step(span_ / unit.size, 12);
    for (int i = 0; i * step * unit.size <= span_; ++i) {
      text(x(i * step * unit.size), y, R"(text-anchor="middle")",
           fmt::format("{:g} {}", i * step, unit.name));
    }
  }

  // Rows that share a pixel become one stroke over their range, so no peak is lost.
  std::string steps_of(const Series& series, const std::function<double(double)>& y) const {
    auto path = fmt::format("M{} {:.1f}", left, y(series.value(0)));
    for (std::size_t row = 0; row < times_.size();) {
      const auto pixel = std::lround(x(seconds_at(row)));
      double last = series.value(row);
      double least = last;
      double most = last;
      for (; row < times_.size() && std::lround(x(seconds_at(row))) == pixel; ++row) {
        last = series.value(row);
        least = std::min(least, last);
        most = std::max(most, last);
      }
      path += fmt::format("H{}", pixel);
      if (least < most) path += fmt::format("V{:.1f}V{:.1f}", y(least), y(most));
      path += fmt::format("V{:.1f}", y(last));
    }
    return path + fmt::format("H{}", right);
  }

  const std::vector<Duration>& times_;
  double span_;
  int panels_ = 0;
};

}  // namespace

std::string plot(const Simulation& simulation) {
  const auto& metrics = simulation.job.autoscaling->metrics;
  const auto& outcomes = simulation.outcomes;
  Plot plot(simulation.trace.times);
  plot.text(left, 26, R"(font-size="17" font-weight="bold")", "Job " + simulation.job.name);
  plot.text(left, 46, "", simulation.summary());
  plot.panel("Pods",
             {{"wanted", true, [&](std::size_t row) { return outcomes[row].wanted; }},
              {"replicas", false, [&](std::size_t row) { return outcomes[row].replicas; }}},
             1);
  for (std::size_t i = 0; i < metrics.size(); ++i) {
    const auto& metric = metrics[i];
    const auto unit = metric.name == "memory" ? Unit{1000.0 * (1U << 30U), " (GiB)"}
                                              : Unit{1000, metric.name == "cpu" ? " (cores)" : ""};
    const bool per_pod = metric.type != api::TargetType::Value;
    auto target = static_cast<double>(metric.target) / unit.size;
    if (simulation.requests[i] > 0) target *= static_cast<double>(simulation.requests[i]) / 100;
    // The line runs level through samples that are missing.
    auto totals = simulation.trace.totals[i];
    api::Milli last = 0;
    for (auto& total : totals) last = total = total == Trace::missing ? last : total;
    const auto load = [&](std::size_t row) { return static_cast<double>(totals[row]) / unit.size; };
    const auto capacity = [&](std::size_t row) {
      return per_pod ? target * outcomes[row].replicas : target;
    };
    plot.panel(metric.name + unit.name,
               {{"load", true, load}, {per_pod ? "capacity at target" : "target", false, capacity}},
               0);
  }
  return fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" )"
      "font-family=\"sans-serif\" font-size=\"12\">\n<style>{2}</style>\n"
      "<rect width=\"100%\" height=\"100%\"/>\n{3}</svg>\n",
      width, header_height + panel_height * (1 + metrics.size()), style, plot.svg);
}

}  // namespace tensor::cli
