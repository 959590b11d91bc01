// Defines a job's `autoscaling` field as plain values, which mirror autoscaling/v2. A test checks
// that the defaults here match the CRD's.
#pragma once

#include <string>
#include <vector>

#include "domain/api/quantity.hpp"
#include "lib/support/clock.hpp"

namespace tensor::api {

enum class MetricSource { Resource, Pods, External };
enum class TargetType { Utilization, AverageValue, Value };

struct Metric {
  MetricSource source = MetricSource::Resource;
  std::string name = "cpu";
  TargetType type = TargetType::Utilization;
  Milli target = 80;  // For Utilization, this is a plain percentage.
  bool operator==(const Metric&) const = default;
};

enum class PolicyType { Pods, Percent };
enum class SelectPolicy { Max, Min, Disabled };

struct Policy {
  PolicyType type = PolicyType::Pods;
  int value = 1;
  Seconds period{15};
  bool operator==(const Policy&) const = default;
};

struct ScalingRules {
  Seconds window{0};
  std::vector<Policy> policies;
  SelectPolicy select = SelectPolicy::Max;
  double tolerance = 0.1;
  bool operator==(const ScalingRules&) const = default;
};

struct Autoscaling {
  int min_replicas = 1;
  int max_replicas = 1;
  std::vector<Metric> metrics{Metric{}};
  ScalingRules up{Seconds(0), {{PolicyType::Pods, 4}, {PolicyType::Percent, 100}}};
  ScalingRules down{Seconds(300), {{PolicyType::Percent, 100}}};
  bool operator==(const Autoscaling&) const = default;
};

[[nodiscard]] Autoscaling parse_autoscaling(const Json& json);

}  // namespace tensor::api
