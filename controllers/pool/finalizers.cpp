#include "controllers/pool/finalizers.hpp"

namespace tensor::controllers {
namespace {

// How long Kueue gets to release a pod that is in no group, as it does unless it is down.
constexpr Seconds kueues_turn{10};

// Returns whether this is a gateway whose template names no queue. Such a one has a dummy group.
bool is_unqueued_gateway(const Pod& pod) { return pod.is_gateway && !pod.gang.empty(); }

bool is_held(const Pod& pod) {
  if (pod.is_gateway) return is_unqueued_gateway(pod) && (pod.gated_by_kueue || pod.held_by_kueue);
  // The kubelet deletes a pod a second time, with no grace, when its containers have ended.
  return pod.held_by_kueue && pod.force_deleted;
}

Json release_patch(const Pod& pod) {
  Json patch;
  patch["metadata"] = {{"uid", pod.meta.uid},
                       {"$deleteFromPrimitiveList/finalizers", Json::array({kueue_managed})}};
  if (!pod.is_gateway) return patch;
  patch["metadata"]["labels"][kueue_managed] = nullptr;
  for (const char* gate : {"kueue.x-k8s.io/admission", "kueue.x-k8s.io/topology"}) {
    patch["spec"]["schedulingGates"].push_back({{"$patch", "delete"}, {"name", gate}});
  }
  return patch;
}

}  // namespace

FinalizerReconciler::FinalizerReconciler(Context& context)
    : controller("finalizer", [this](const kube::Key& key) { return reconcile(key); }),
      context_(context) {
  context.caches.pods.on_change([this](const Pod& pod) {
    if (is_held(pod)) controller.enqueue(pod.meta.key);
  });
}

kube::Requeue FinalizerReconciler::reconcile(const kube::Key& key) {
  const auto pod = context_.caches.pods.get(key);
  if (!pod || !is_held(*pod)) return std::nullopt;
  const auto due = pod->meta.deletion.value_or(Time()) + kueues_turn;
  if (pod->gang.empty() && context_.clock() < due) return context_.until(due);
  try {
    context_.client.send({.method = "PATCH",
                          .target = kube::pods.path(key),
                          .headers = {{"Content-Type", "application/strategic-merge-patch+json"}},
                          .body = dump(release_patch(*pod))});
  } catch (const kube::ApiError& error) {
    if (!error.not_found()) throw;
  }
  return std::nullopt;
}

}  // namespace tensor::controllers
