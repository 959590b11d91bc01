// Reads a namespace's LimitRanges, and fits the requests and limits that we choose to them. These
// are plain values and pure functions, for the gateway's container.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "domain/api/quantity.hpp"
#include "lib/kube/object.hpp"

namespace tensor {

struct LimitRange {
  // Bounds one resource of a container or of a whole pod.
  struct Bounds {
    std::optional<api::Milli> min;
    std::optional<api::Milli> max;
    std::optional<api::Milli> max_ratio;
  };

  kube::Meta meta;
  std::multimap<std::string, Bounds> bounds;  // By resource.
};

using LimitRanges = std::vector<std::shared_ptr<const LimitRange>>;

[[nodiscard]] LimitRange parse_limit_range(const Json& object);

struct Amounts {
  api::Milli request = 0;
  api::Milli limit = 0;
  bool operator==(const Amounts&) const = default;
};

// Returns the amounts nearest to those wanted that a pod's only container may have.
[[nodiscard]] Amounts fit(Amounts wanted, const std::string& resource, const LimitRanges& ranges);

}  // namespace tensor
