#include "controllers/cluster/reconciler.hpp"

#include "controllers/common/adoption.hpp"
#include "domain/view/gang.hpp"
#include "lib/support/logging.hpp"

namespace tensor::controllers {
namespace {

constexpr Seconds retry_interval{3};

// Adopts the cluster's orphans, the Service before the pools, as it says whether to encrypt pods.
void adopt_orphans(Context& context, const kube::Meta& cluster) {
  auto& caches = context.caches;
  const auto& [ns, name] = cluster.key;
  Adopter adopter(context.client, api::clusters, cluster);
  const std::set ours{name, topology::membership_name(name), topology::gateway_name(name),
                      topology::site_name(name)};
  for (auto* children : caches.cluster_children()) {
    for (const auto& child : children->informer.orphans(ns)) {
      if (child->cluster == name && ours.contains(child->meta.key.name)) {
        adopter.adopt(children->informer, child->meta);
      }
    }
  }
  for (const auto& pool : caches.pools.orphans(ns)) {
    if (pool->spec.cluster == name) adopter.adopt(caches.pools, pool->meta);
  }
}

}  // namespace

class ClusterReconciler::Reconcile {
 public:
  Reconcile(Context& context, FederationReconciler& federation, State& state,
            std::shared_ptr<const api::Cluster> cluster)
      : context_(context),
        caches_(context.caches),
        federation_(federation),
        state_(state),
        view_(context.with_defaults(caches_.view_of(std::move(cluster)))),
        cluster_(*view_.cluster),
        now_(context.clock()) {}

  kube::Requeue run() {
    const auto deadline = next_deadline(cluster_);
    if (cluster_.finished() && deadline && now_ >= *deadline) {
      caches_.clusters.remove(cluster_.meta);
      return std::nullopt;
    }
    if (now_ >= state_.retry_at || state_.retry_generation != cluster_.meta.generation) {
      state_.problems.clear();
      state_.retry_at = now_ + retry_interval;
      state_.retry_generation = cluster_.meta.generation;
    }
    for (auto& [name, job] : view_.jobs) caches_.add_pods(job);
    state_.gate.charge(view_.count_pods());
    const bool is_deferred = defers();
    const auto deployment = gateway_deployment();
    const GatewaySurroundings around{caches_.limit_ranges.named({cluster_.meta.key.ns, ""}),
                                     deployment ? std::string_view(deployment->text) : "",
                                     deployment && deployment->available};
    recall_membership();
    if (is_site(cluster_)) {
      children_.federation = federation_status(cluster_, federation_.site(),
                                               federation_.findings(cluster_), state_.published);
    }
    const auto children = desired(view_, context_.settings, membership_to_publish(), around);
    ensure(children.service);
    if (!holds_claim()) {
      state_.published.reset();  // The other operator publishes its own.
      return requeue_;
    }
    const bool is_protected = ensure(children.network_policy);
    if (cluster_.spec.tls.enabled)
      note(state_.certificates.ensure(context_, cluster_, now_), state_.certificates);
    if (const auto& scheduling = cluster_.spec.scheduling) {
      note(state_.pod_group.ensure(context_.client, view_, *scheduling, now_), state_.pod_group);
    }
    ensure_pools(children.pools);
    // A gateway needs some membership to start on. No client can use a task that is not running.
    const bool gateway_lacks_one =
        cluster_.runs_gateway() &&
        !caches_.config_maps.find(cluster_.meta, children.membership.name);
    if (!is_deferred || gateway_lacks_one) ensure(children.membership);
    ensure_gateway(children.gateway, is_protected);
    publish(is_deferred);
    wake_at(deadline);
    if (const auto since = gang_queued_since(view_); since && cluster_.status.start_time) {
      wake_at(std::max(*since + long_wait, now_ + retry_interval));
    }
    if (!state_.problems.empty()) wake_at(state_.retry_at);
    return requeue_;
  }

 private:
  void wake_at(std::optional<Time> time) {
    requeue_ = kube::sooner(requeue_, context_.until(time));
  }

  // Returns whether the writes that no pod waits for are put off for now. See PodsFirst.
  bool defers() {
    if (!is_new(cluster_)) return false;  // This spares copying its pods.
    Pods pods;
    for (const auto& [name, job] : view_.jobs)
      pods.insert(pods.end(), job.pods.begin(), job.pods.end());
    const auto since = state_.status_written.value_or(now_);
    const auto until = context_.pods_first.deferred_until(cluster_, pods, since, now_);
    wake_at(until);
    return until.has_value();
  }

  // Runs `action` on one object. Returns false if that has a problem, now or too recently to retry.
  bool attempt(const std::string& what, const std::function<std::optional<Problem>()>& action) {
    if (state_.problems.contains(what)) return false;
    const auto problem = action();
    if (problem) state_.problems[what] = *problem;
    return !problem;
  }

  bool ensure(const DesiredObject& object) {
    const std::string kind = object.resource.kind;
    for (auto* children : caches_.cluster_children()) {
      if (children->informer.resource().kind != kind) continue;
      return attempt(kind + object.name,
                     [&] { return children->ensure(cluster_.meta, object, state_.verified); });
    }
    throw std::logic_error("no informer watches the kind " + kind);
  }

  // Records the problem of a child that is not watched, and when it must be checked again.
  void note(const std::optional<Problem>& problem, const auto& child) {
    if (problem) children_.problems.push_back(*problem);
    wake_at(child.due());
  }

  bool holds_claim() {
    auto& services = caches_.services.informer;
    const auto service = services.get(cluster_.meta.key);
    if (!service) return true;
    const auto& us = context_.settings.operator_name;
    const auto& holder = service->claim.holder;
    const auto annotate = [&](const Json& annotations) {
      services.patch_if_unchanged(service->meta, {{"metadata", {{"annotations", annotations}}}});
    };
    const auto move = state_.claim.observe(service->claim, service->meta.version, us, now_);
    if (move == Claim::Move::Take)
      annotate({{operator_annotation, us}, {challenger_annotation, nullptr}});
    if (move == Claim::Move::Hold || move == Claim::Move::Take) return true;
    if (move == Claim::Move::Challenge) {
      annotate({{challenger_annotation, us}});
      log::warning("standing back, as another release manages this cluster",
                   {{"cluster", cluster_.meta.key.text()}, {"holder", holder}});
      context_.events.record(
          api::clusters, cluster_.meta,
          {true, "StandingBack",
           "the operator " + us + " stands back, as " + holder +
               " manages this cluster; give each release its own watchNamespaces"});
    }
    wake_at(state_.claim.due());
    return false;
  }

  void ensure_pools(const std::vector<api::PoolSpec>& pools) {
    for (const auto& spec : pools)
      attempt("TensorPool" + spec.job, [&] { return ensure_pool(spec); });
    for (const auto& [name, job] : std::map(view_.jobs)) {
      const auto& pool = *job.pool;
      if (cluster_.spec.job(name) != nullptr || pool.meta.deletion) continue;
      if (!pool.spec.job_hash.empty()) {  // Its tasks drain first.
        auto retired = pool.spec;
        retired.job_hash.clear();
        attempt("TensorPool" + name, [&] { return ensure_pool(retired); });
      } else if (caches_.pods.owned_by(pool.meta).empty()) {
        caches_.pools.remove(pool.meta);
      }
    }
  }

  std::optional<Problem> ensure_pool(const api::PoolSpec& spec) {
    const auto* existing = view_.pool(spec.job);
    if (existing != nullptr && (existing->spec == spec || existing->meta.deletion)) {
      return std::nullopt;
    }
    auto object = pool_object(cluster_, spec);
    const auto key = kube::parse_meta(object).key;
    try {
      auto pool = existing == nullptr ? caches_.pools.create_or_fetch(key, object)
                                      : update_pool(*existing, std::move(object));
      if (pool->meta.owner_uid != cluster_.meta.uid) return name_taken(api::pools, key.name);
      view_.jobs[spec.job].pool = std::move(pool);
      return std::nullopt;
    } catch (const kube::ApiError& error) {
      return problem_of(api::pools, key.name, with_crd_remedy(error));
    }
  }

  // Patches a pool's spec. The size is sent only if it is ours to set, so a racing /scale stands.
  std::shared_ptr<const api::Pool> update_pool(const api::Pool& pool, Json object) {
    auto& spec = object["spec"];
    spec.emplace("forceDeleteAfterSeconds", nullptr);
    if (!spec.contains("pinnedReplicas")) {
      spec["pinnedReplicas"] = nullptr;
      if (spec["replicas"] == pool.spec.replicas) spec.erase("replicas");
    }
    const Json patch{{"metadata", {{"uid", pool.meta.uid}}}, {"spec", std::move(spec)}};
    return caches_.pools.write(pool.meta.key, [&] {
      return context_.client.merge_patch(api::pools.path(pool.meta.key), patch);
    });
  }

  // Reads the published membership back from its ConfigMap, as after a restart of the operator.
  void recall_membership() {
    const auto name = topology::membership_name(cluster_.meta.key.name);
    const auto live = state_.published ? nullptr : caches_.config_maps.find(cluster_.meta, name);
    if (!live) return;
    state_.published = topology::parse_membership(
        text_at(parse_json(live->text), {"data", topology::membership_key}));
  }

  // Returns the present membership if it is due, and otherwise the one that was published last.
  const topology::Membership& membership_to_publish() {
    auto& published = state_.published;
    auto next = current_membership(view_, context_.settings);
    if (children_.federation) next.federation = children_.federation->joined;
    // With no record of the last generation, the cluster's age is sure to be beyond it.
    next.generation = published ? published->generation
                                : std::max<std::int64_t>((now_ - cluster_.meta.created).count(), 0);
    if (next != published) {
      const auto due = published ? state_.pacer.due(*published, next, now_) : now_;
      if (now_ < due) {
        wake_at(due);
        return *published;
      }
      ++next.generation;
    }
    // This is noted before the write, whose reply may be lost, so that no generation is used twice.
    state_.pacer.published(next);
    return published.emplace(std::move(next));
  }

  [[nodiscard]] std::shared_ptr<const Child> gateway_deployment() const {
    return caches_.deployments.find(cluster_.meta, topology::gateway_name(cluster_.meta.key.name));
  }

  void ensure_gateway(const std::vector<DesiredObject>& objects, bool is_protected) {
    // The gateway leads to every task, so it waits for the NetworkPolicy as they do.
    const bool ensured = (is_protected || !cluster_.runs_gateway()) &&
                         std::ranges::all_of(objects, [&](auto& each) { return ensure(each); });
    if (!cluster_.runs_gateway()) return;
    const auto deployment = gateway_deployment();
    children_.gateway_ready = ensured && deployment && deployment->available;
    if (!deployment || deployment->available) return;
    auto pods = caches_.pods.named(deployment->meta.key);
    std::erase_if(pods, [&](auto& pod) {
      return !pod->is_gateway || pod->cluster != cluster_.meta.key.name;
    });
    children_.gateway_problem = gateway_problem(deployment->failure, pods);
  }

  void publish(bool is_deferred) {
    for (const auto& [what, problem] : state_.problems) children_.problems.push_back(problem);
    const auto status = report(view_, children_, now_);
    const auto& stored = cluster_.status;
    if (status == stored) return;
    if (!state_.status_written) state_.status_written = now_;
    const auto due =
        *state_.status_written + status_delay(status, stored, is_deferred || context_.busy());
    if (now_ < due) return wake_at(std::min(due, now_ + retry_interval));
    context_.write_status(caches_.clusters, cluster_.meta, api::status_json(status),
                          "tensor-operator");
    state_.status_written = now_;
    context_.record_events(api::clusters, cluster_.meta, stored.conditions, status.conditions);
    if (api::holds(status.conditions, condition::ready) &&
        !api::holds(stored.conditions, condition::ready)) {
      context_.events.record(api::clusters, cluster_.meta, {false, "Ready", "every job is ready"});
    }
  }

  Context& context_;
  Caches& caches_;
  FederationReconciler& federation_;
  State& state_;
  ClusterView view_;
  const api::Cluster& cluster_;
  Time now_;
  ChildrenStatus children_;
  kube::Requeue requeue_;
};

ClusterReconciler::ClusterReconciler(Context& context, FederationReconciler& federation)
    : controller("cluster", [this](const kube::Key& key) { return reconcile(key); }),
      context_(context),
      federation_(federation) {
  federation.on_change = [this](const kube::Key& key) { controller.enqueue(key); };
  auto& caches = context.caches;
  const auto enqueue = [this](const kube::Meta& meta, const std::string& cluster,
                              Duration delay = {}) {
    if (!cluster.empty()) controller.enqueue({meta.key.ns, cluster}, delay);
  };
  caches.clusters.on_change([=, &context](const api::Cluster& it) {
    context.pods_first.observe(it, context.clock());
    enqueue(it.meta, it.meta.key.name);
  });
  caches.pools.on_change([=](const api::Pool& it) { enqueue(it.meta, it.spec.cluster); });
  caches.pods.on_change([=, this, &context](const Pod& it) {
    context.pods_first.observe(it, context.clock());
    // Clients must hear at once of a task that they lose, and of its replacement.
    if (it.ready && !it.cluster.empty() && context.caches.is_in_service(it)) {
      return controller.enqueue_first({it.meta.key.ns, it.cluster});
    }
    enqueue(it.meta, it.cluster, reconcile_delay(it));
  });
  for (auto* children : caches.cluster_children()) {
    children->informer.on_change([=](const Child& it) {
      enqueue(it.meta, it.meta.owner_name.empty() ? it.cluster : it.meta.owner_name);
    });
  }
  caches.limit_ranges.on_change([=, &caches](const LimitRange& it) {
    for (const auto& cluster : caches.clusters.named({it.meta.key.ns, ""})) {
      enqueue(it.meta, cluster->meta.key.name);
    }
  });
}

kube::Requeue ClusterReconciler::reconcile(const kube::Key& key) {
  context_.caches.refresh_stale(key.ns);
  auto cluster = context_.caches.clusters.get(key);
  if (!cluster || cluster->meta.deletion) {
    states_.forget(key);
    return std::nullopt;
  }
  auto& state = states_.of(cluster->meta);
  return state.gate.run([&] {
    adopt_orphans(context_, cluster->meta);
    return Reconcile(context_, federation_, state, std::move(cluster)).run();
  });
}

}  // namespace tensor::controllers
