#include "controllers/pool/history.hpp"

#include "controllers/pool/advance.hpp"
#include "domain/resources/objects.hpp"
#include "lib/support/input_error.hpp"
#include "lib/support/text.hpp"

namespace tensor::controllers {
namespace {

void store(Context& context, const api::Pool& pool, const RevisionSpec& revision_spec, int number) {
  const auto object = revision_object(pool, revision_spec, number);
  const auto key = kube::parse_meta(object).key;
  auto& revisions = context.caches.revisions;
  const auto stored = revisions.create_or_fetch(key, object);
  // A deleted pool of this name left the same revision, which the garbage collector will remove.
  if (stored->meta.owner_uid != pool.meta.uid) return;
  if (stored->number == number && revisions.get(key)) return;
  // It is created anew, because a patch fails if the server re-encodes its immutable data.
  revisions.remove(stored->meta);
  revisions.create_or_fetch(key, object);
}

// Reads a claim's device classes by name, and not by a watch, as the API may be turned off.
std::optional<std::vector<std::string>> read_classes(kube::Client& client, const std::string& ns,
                                                     const DeviceClaim& claim) {
  // Kubernetes 1.34, 1.33 and 1.32 each brought one of these.
  for (const char* version :
       {"resource.k8s.io/v1", "resource.k8s.io/v1beta2", "resource.k8s.io/v1beta1"}) {
    const auto kind =
        claim.is_template
            ? kube::Resource{version, "ResourceClaimTemplate", "resourceclaimtemplates"}
            : kube::Resource{version, "ResourceClaim", "resourceclaims"};
    try {
      const auto found = client.find(kind.path({ns, claim.name}));
      if (!found.is_null()) return device_classes(found);
    } catch (const kube::ApiError& error) {
      if (!error.refused()) throw;
    }
  }
  return std::nullopt;
}

void warn_of_gpu(Context& context, const Snapshot& snapshot, const std::string& unread_claim) {
  const auto asks = unread_claim.empty()
                        ? " asks for a GPU"
                        : " may ask for a GPU through " + unread_claim + ", which cannot be read";
  const kube::Event event{true, "GpuUnused",
                          "the job " + snapshot.job.name + asks +
                              ", but the default worker image is CPU-only; set the "
                              "chart's gpuWorkerImage for NVIDIA's, or name an "
                              "image in its template"};
  context.events.record(api::pools, snapshot.pool().meta, event);
  context.events.record(api::clusters, snapshot.view.cluster->meta, event);
}

bool tries_a_first_pod(const Snapshot& snapshot) {
  return snapshot.pods().empty() && snapshot.pool().status.rollout.current_revision.empty() &&
         snapshot.create_errors.empty() && snapshot.desired() > 0 && !snapshot.awaits_policy &&
         !awaits_gang(snapshot);
}

}  // namespace

void RevisionHistory::prepare(Context& context, Snapshot& snapshot) {
  const auto& pool = snapshot.pool();
  const auto stored = context.caches.revisions.owned_by(pool.meta);
  if (job_hash_ != snapshot.job.hash) {
    default_ = choose_worker_image(snapshot.job, context.settings, [&](const DeviceClaim& claim) {
      return read_classes(context.client, pool.meta.key.ns, claim);
    });
    job_hash_ = snapshot.job.hash;
    update_ = pinned_revision_spec(snapshot.job, pool.status, stored, default_.image);
    revision_ = update_.hash();
  }
  snapshot.revision = revision_;
  snapshot.worker_image = update_.worker_image;
  if (default_.image != update_.worker_image) snapshot.newer_worker_image = default_.image;
  const auto* newest = newest_revision(stored);
  if (newest == nullptr || newest->hash != revision_) {
    store(context, pool, update_, newest == nullptr ? 1 : newest->number + 1);
    if (pool.status.rollout.update_revision != revision_ && default_.wastes_gpu) {
      warn_of_gpu(context, snapshot, default_.unread_claim);
    }
  }
  ensure_current(context, snapshot, stored);
  check(context, snapshot);
  snapshot.template_error = template_error_.message;
  snapshot.template_reason = template_error_.reason;
}

void RevisionHistory::ensure_current(Context& context, Snapshot& snapshot,
                                     const Revisions& stored) {
  const auto& pool = snapshot.pool();
  // If the revision that was being rolled out had finished, it now becomes the current one.
  const auto settled = rollout_at_start(snapshot).current_revision;
  if (settled.empty()) return;
  const auto* found = find_revision(stored, settled);
  if (settled == revision_ || found != nullptr) {
    if (settled != current_revision_) current_ = found != nullptr ? found->spec : update_;
    current_revision_ = settled;
  } else if (settled == current_revision_) {
    store(context, pool, *current_, 0);
  } else {  // It was deleted while no operator ran, so there is nothing to go back to.
    auto reset = std::make_shared<api::Pool>(pool);
    reset->status.rollout = {.update_revision = revision_};
    snapshot.view.jobs.at(snapshot.job.name).pool = std::move(reset);
  }
}

void RevisionHistory::check(Context& context, const Snapshot& snapshot) {
  const auto& cluster = *snapshot.view.cluster;
  const bool unchanged = checked_generation_ == cluster.meta.generation;
  if (unchanged && (template_error_.message.empty() || snapshot.now < next_check_)) return;
  Problem problem;
  try {
    // Another job's size can make this one's TF_CONFIG too large, so this part is always redone.
    const auto pod = task_pod(snapshot.view, snapshot.job, update_, 0, context.settings);
    const bool accepted_before =
        revision_ == snapshot.pool().status.rollout.current_revision ||
        std::ranges::find(snapshot.pods(), revision_, &Pod::revision) != snapshot.pods().end();
    // A new pool has no pod to protect, so its first real one is the test. If the server refuses
    // that, the dry run tells a bad template from other causes.
    if (!accepted_before && tries_a_first_pod(snapshot) && template_error_.message.empty()) return;
    if (!accepted_before) {
      create_task_pod(pod, update_, [&](const Json& object) {
        context.client.create(kube::pods.collection(cluster.meta.key.ns), object, /*dry_run=*/true);
      });
    }
  } catch (const InputError& error) {
    problem = {reason::invalid_template, error.what()};
  } catch (const kube::ApiError& error) {
    // The name and the quota are looked at last, so the template itself has passed.
    if (error.from_webhook() && error.outcome_unknown()) {
      // The template may be sound, but nothing is taken down until that is known.
      const auto name = topology::pod_name(cluster.meta.key.name, {snapshot.job.name, 0});
      problem = problem_of(kube::pods, name, error);
    } else if (!error.already_exists() && !is_over_quota(error)) {
      if (!error.refused()) throw;
      problem = {reason::invalid_template,
                 "the API server refuses the template: " + head(error.what(), 2000)};
    }
  }
  // The error may end by itself, as when a ServiceAccount or a PriorityClass appears.
  check_backoff_ = unchanged ? std::min(2 * check_backoff_, Seconds(30)) : Seconds(1);
  next_check_ = snapshot.now + check_backoff_;
  checked_generation_ = cluster.meta.generation;
  template_error_ = std::move(problem);
}

void RevisionHistory::prune(Context& context, const Snapshot& snapshot) {
  const auto stored = context.caches.revisions.owned_by(snapshot.pool().meta);
  const int limit = snapshot.job.rollout.history_limit;
  if (std::ssize(stored) <= limit + 1) return;
  std::set<std::string> in_use{revision_, snapshot.pool().status.rollout.current_revision};
  for (const auto& pod : snapshot.pods()) in_use.insert(pod->revision);
  for (const auto& revision : expired_revisions(stored, in_use, limit)) {
    context.caches.revisions.remove(revision->meta);
  }
}

}  // namespace tensor::controllers
