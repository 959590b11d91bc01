#include "controllers/cluster/pod_group.hpp"

#include "domain/resources/drift.hpp"
#include "domain/resources/scheduling.hpp"
#include "lib/support/hash.hpp"

namespace tensor::controllers {
namespace {

std::optional<Problem> write(kube::Client& client, const kube::Resource& resource,
                             const kube::Meta& owner, Json wanted) try {
  const auto live = client.find(resource.path(owner.key));
  if (live.is_null()) {
    client.create(resource.collection(owner.key.ns), wanted);
    return std::nullopt;
  }
  if (!belongs_to(owner, live)) return name_taken(resource, owner.key.name);
  // Volcano gives a new group its namespace's queue, and one that is replaced the default one.
  if (const auto& queue = at(live, {"spec", "queue"}); queue.is_string()) {
    wanted["spec"].emplace("queue", queue);
  }
  if (has_drifted(live, wanted)) client.replace(resource.path(owner.key), repaired(live, wanted));
  return std::nullopt;
} catch (const kube::ApiError& error) {
  if (!error.not_found()) return problem_of(resource, owner.key.name, error);
  return Problem{reason::scheduler_missing,
                 std::string("spec.scheduling needs the kind PodGroup of ") + resource.api_version +
                     ", which is not installed"};
}

}  // namespace

std::optional<Problem> PodGroup::ensure(kube::Client& client, const ClusterView& view,
                                        const api::Scheduling& scheduling, Time now) {
  auto wanted = pod_group(view, scheduling);
  const auto hash = short_hash(dump(wanted));
  if (hash == hash_ && now < due_) return problem_;
  wanted["metadata"]["annotations"][hash_annotation] = hash;
  problem_ = write(client, pod_group_resource(scheduling), view.cluster->meta, std::move(wanted));
  hash_ = hash;
  due_ = now + Seconds(problem_ ? 3 : 30);
  return problem_;
}

}  // namespace tensor::controllers
