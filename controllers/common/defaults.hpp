// Fills in the two defaults of a cluster that depend on what is around it, so that the cluster and
// pool controllers decide from the same spec: whether it is encrypted, and its queue in Kueue.
#pragma once

#include "controllers/common/context.hpp"

namespace tensor::controllers {

[[nodiscard]] ClusterView with_defaults(Context& context, ClusterView view);

}  // namespace tensor::controllers
