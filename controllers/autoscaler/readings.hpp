// Holds the metrics that the Sampler has scraped for one pool, and turns them into the size that
// each metric proposes. It does no I/O and is not thread-safe.
#pragma once

#include <deque>
#include <map>
#include <unordered_map>

#include "domain/api/cluster.hpp"
#include "domain/hpa/proposal.hpp"
#include "domain/view/pod.hpp"

namespace tensor::controllers {

struct Sample {
  Time time;
  std::map<std::string, double> values;
};

// Keeps the last few scrapes of one task or gateway.
struct Series {
  static constexpr int samples_kept = 3;  // A rate then spans about two seconds.

  std::deque<Sample> samples;
  std::string error;  // This is empty if the latest scrape worked.
  int restarts = 0;   // This is the pod's restart count when the samples were taken.

  void add(Sample sample);
  void fail(const std::string& why);
};

// Holds what metrics.k8s.io reports for a Custom task.
struct Usage {
  Time window_start;
  api::Milli cpu = 0;
  api::Milli memory = 0;
};

struct Readings {
  std::unordered_map<std::string, Series> tasks;  // The key is the pod's UID.
  Series gateway;
  std::map<std::string, Usage> usage;  // The key is the pod's name.
  std::string usage_error;
};

// Names the series to scrape from each task, which is none if the metrics come from elsewhere.
[[nodiscard]] std::vector<std::string> series_to_read(const api::Job& job);
[[nodiscard]] bool uses(const api::Job& job, api::MetricSource source);

// Returns one proposal for each of the job's metrics.
[[nodiscard]] std::vector<hpa::Proposal> propose(const api::Job& job, int current, const Pods& pods,
                                                 const Readings& readings, Time now);

}  // namespace tensor::controllers
