#include "domain/topology/tf_config.hpp"

#include "lib/support/json.hpp"

namespace tensor::topology {

std::string tf_config(const Addressing& addressing, const JobSizes& listed, const TaskId& self) {
  Json cluster = Json::object();
  for (const auto& [job, size] : listed) {
    for (int index = 0; index < size; ++index) {
      cluster[job].push_back(addressing.address({job, index}));
    }
  }
  if (!cluster.contains(self.job)) {
    cluster[self.job][std::to_string(self.index)] = addressing.address(self);
  }
  return dump({{"cluster", std::move(cluster)},
               {"task", {{"type", self.job}, {"index", self.index}}},
               {"environment", "cloud"}});
}

}  // namespace tensor::topology
