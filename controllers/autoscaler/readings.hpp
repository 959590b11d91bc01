#pragma once

// What has been read from one pool's tasks, and the sizes that it proposes. No I/O.

#include <deque>
#include <map>

#include "domain/api/cluster.hpp"
#include "domain/hpa/proposal.hpp"
#include "domain/view/pod.hpp"

namespace tensor::controllers {

struct Sample {
  Time time;
  std::map<std::string, double> values;
};

// The last few reads of one source.
struct Series {
  std::deque<Sample> samples;
  std::string error;  // Of the latest read.
  int restarts = 0;

  void add(Sample sample);
  void fail(const std::string& why);
};

// From metrics.k8s.io, for a Custom task.
struct Usage {
  Time window_start;
  api::Milli cpu = 0;
  api::Milli memory = 0;
};

struct Readings {
  std::map<std::string, Series> tasks;  // By the pod's UID.
  Series gateway;
  std::map<std::string, Usage> usage;  // By the pod's name.
  std::string usage_error;
};

// The series to read from each of the job's tasks; none if its metrics come from elsewhere.
[[nodiscard]] std::vector<std::string> series_to_read(const api::Job& job);
[[nodiscard]] bool uses(const api::Job& job, api::MetricSource source);

// One for each of the job's metrics.
[[nodiscard]] std::vector<hpa::Proposal> propose(const api::Job& job, int current, const Pods& pods,
                                                 const Readings& readings, Time now);

}  // namespace tensor::controllers
