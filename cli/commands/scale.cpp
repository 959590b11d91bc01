// The `scale` command sets a job's size, in its spec or through its pool.

#include <fmt/format.h>

#include "cli/cluster/session.hpp"
#include "cli/manifest/manifest.hpp"
#include "cli/output.hpp"

namespace tensor::cli {

void scale(const Options& options) {
  Session session(options);
  const auto seen = session.observe_unfinished();
  const auto& job = choose_job(seen.cluster(), options.job);
  const int size = options.replicas.value();
  const auto& bounds = job.autoscaling;
  if (bounds && size != 0 && (size < bounds->min_replicas || size > bounds->max_replicas)) {
    throw InputError(fmt::format(
        "the job {} autoscales between {} and {}, so {} would not last; change minReplicas or "
        "maxReplicas",
        job.name, bounds->min_replicas, bounds->max_replicas, size));
  }
  if (job.replicas) {
    session.edit(seen, {{seen.pointer(job) + "/replicas", size}});
  } else {
    session.client.merge_patch(api::pools.path(seen.pool(job).meta.key) + "/scale",
                               {{"spec", {{"replicas", size}}}});
  }
  say(fmt::format("job {} scaled to {}", job.name, size));
  if (job.replicas) tell("note", "this changed replicas, which applying the manifest sets back");
  if (bounds) {
    tell("note", size < bounds->min_replicas ? "autoscaling rests until you scale the job up"
                                             : "the autoscaler goes on from this size");
  }
  if (seen.cluster().spec.suspend) tell("note", "the tasks start when the cluster is resumed");
}

}  // namespace tensor::cli
