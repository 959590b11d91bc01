#include "controllers/pool/finalizers.hpp"

namespace tensor::controllers {
namespace {

// Kueue lets go of a lone pod by itself, unless it is down.
constexpr Seconds kueues_turn{10};

// The kubelet deletes a pod a second time, with no grace, when its containers have ended.
bool is_held(const Pod& pod) { return pod.held_by_kueue && pod.force_deleted && !pod.is_gateway; }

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
  Json patch;
  patch["metadata"] = {{"uid", pod->meta.uid},
                       {"$deleteFromPrimitiveList/finalizers", Json::array({kueue_finalizer})}};
  try {
    context_.client.send({.method = "PATCH",
                          .target = kube::pods.path(key),
                          .headers = {{"Content-Type", "application/strategic-merge-patch+json"}},
                          .body = dump(patch)});
  } catch (const kube::ApiError& error) {
    if (!error.not_found()) throw;
  }
  return std::nullopt;
}

}  // namespace tensor::controllers
