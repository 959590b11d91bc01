#include "controllers/pool/plan.hpp"

#include <algorithm>

#include "domain/view/gang.hpp"
#include "domain/view/run.hpp"
#include "lib/support/hash.hpp"

namespace tensor::controllers {
namespace {

// A task waits this long even for peers that it can work without, because resolvers remember a name
// that was asked for too early as missing.
constexpr Seconds peer_patience{10};

class Planner {
 public:
  explicit Planner(const Snapshot& snapshot)
      : snapshot_(snapshot),
        job_(snapshot.job),
        group_(group_of(snapshot.view, job_)),
        slots_(slots_of(snapshot)) {}

  Plan run() && {
    const auto& cluster = *snapshot_.view.cluster;
    // Once the outcome is known, nothing moves until the cluster has stored it.
    if (!cluster.finished() && verdict(snapshot_.view, snapshot_.now)) return {};
    remove_unwanted();
    if (is_done(snapshot_.view, job_, snapshot_.now)) return std::move(plan_);
    // While no pod may be created, none is taken down to be replaced either.
    if (!snapshot_.awaits_policy && !retire_misfits()) {
      job_.elastic ? heal_and_roll() : clear_old_group();
      fill_gaps();
      surge();
    }
    annotate_peers();
    watch_the_clock();
    return std::move(plan_);
  }

 private:
  // Returns whether `time` has come. If it has not, the plan asks to be woken then.
  bool reached(Time time) {
    if (snapshot_.now >= time) return true;
    plan_.wake = std::min(time, plan_.wake.value_or(time));
    return false;
  }

  // Deletes a pod. The grace is never 0, which would free the name while the process still runs.
  void remove(const Pod& pod, Seconds grace, Delete::Cause cause = Delete::Unwanted) {
    plan_.actions.emplace_back(Delete{&pod, std::max(grace, Seconds(1)), cause});
  }

  void retire(const Pod& pod) {
    if (pod.native && pod.serving() && job_.drain > Seconds(0)) {
      plan_.actions.emplace_back(Drain{&pod, snapshot_.now + job_.drain});
    } else {
      remove(pod, job_.drain);
    }
  }

  // Deletes a crashed pod once its backoff has passed. Until then it stays, with its logs.
  void replace_crashed(const Pod& pod) {
    if (pod.revision != revision_for(snapshot_, pod.index)) {
      remove(pod, job_.drain);
    } else if (reached(replaceable_at(snapshot_, pod))) {
      remove(pod, job_.drain, Delete::Crashed);
    }
  }

  [[nodiscard]] bool is_unwanted(const Pod& pod, int indices) const {
    const auto& cluster = *snapshot_.view.cluster;
    if (!cluster.finished() || !cluster.spec.run) return pod.index < 0 || pod.index >= indices;
    const auto clean = cluster.spec.run->clean;
    return clean == api::CleanPodPolicy::All ||
           (clean == api::CleanPodPolicy::Running && (!pod.exit || pod.sidecars_running));
  }

  void remove_unwanted() {
    const int indices = snapshot_.desired() + snapshot_.surge();
    std::vector<const Pod*> unwanted;
    for (const auto& pod : snapshot_.pods()) {
      if (pod->meta.deletion) {
        force_if_stuck(*pod);
      } else if (pod->drain_deadline) {
        finish_drain(*pod);
      } else if (is_unwanted(*pod, indices)) {
        unwanted.push_back(pod.get());
      } else if (!pod->labels_intact) {
        plan_.actions.emplace_back(Relabel{pod.get()});
      } else if (!pod->gang.empty() && !pod->gang_closed) {
        tell_kueue(*pod);
      }
    }
    std::ranges::sort(unwanted, std::greater(), &Pod::index);
    for (const auto* pod : unwanted) retire(*pod);
  }

  void tell_kueue(const Pod& pod) {
    const auto& view = snapshot_.view;
    const bool is_over = has_succeeded(pod.index) && pod.exit;
    const int size = gang_size(view);
    const bool is_superseded =
        is_of_old_gang(view, pod) || (pod.left_gang && pod.gang != kueue_group(view));
    if (view.cluster->finished() || (is_over && (is_superseded || size == 0))) {
      plan_.actions.emplace_back(CloseGang{&pod});
    } else if (!is_superseded && size > 0 &&
               (pod.gang_size != size || (is_over && !pod.left_gang))) {
      plan_.actions.emplace_back(RecountGang{&pod, size, is_over});
    }
  }

  [[nodiscard]] bool has_succeeded(int index) const {
    return snapshot_.pool().status.run.succeeded.contains(index);
  }

  // Takes away the pods that must go back to a queue, or that could not reach the others, as an
  // adopted one may not. Returns whether there were any.
  bool retire_misfits() {
    const auto& view = snapshot_.view;
    const auto& spec = view.cluster->spec;
    const auto queue = spec.queue.empty() ? api::default_queue : spec.queue;
    // Workers that hold quota while their gang waits could keep it waiting for ever.
    const auto since = awaits_gang(snapshot_) ? gang_queued_since(view) : std::nullopt;
    const bool gives_way = since && reached(*since + long_wait);
    const auto before = plan_.actions.size();
    for (const auto& [index, pod] : slots_) {
      if (pod == nullptr || pod->leaving()) continue;
      const bool in_wrong_queue = pod->queued && !pod->queue.empty() && pod->queue != queue &&
                                  job_.pod_template.find(api::queue_label) == std::string::npos;
      const bool has_wrong_tls = pod->native && pod->encrypted != spec.tls.enabled;
      if (gives_way || in_wrong_queue || has_wrong_tls || is_of_old_gang(view, *pod)) retire(*pod);
    }
    return plan_.actions.size() > before;
  }

  void force_if_stuck(const Pod& pod) {
    reached(*pod.meta.deletion + stuck_after);
    const auto& timeout = job_.force_delete_after;
    if (timeout && !pod.force_deleted && reached(*pod.meta.deletion + *timeout)) {
      plan_.actions.emplace_back(Delete{&pod, Seconds(0)});
    }
  }

  void finish_drain(const Pod& pod) {
    // What is left of the drain becomes the grace period, in case a request slips in.
    if (snapshot_.drained.contains(pod.meta.uid) || !pod.running || pod.exit ||
        reached(*pod.drain_deadline)) {
      remove(pod, std::chrono::ceil<Seconds>(*pod.drain_deadline - snapshot_.now));
    }
  }

  [[nodiscard]] bool is_available(const Pod* pod) {
    return pod != nullptr && pod->serving() && reached(available_at(snapshot_, *pod));
  }

  // Replaces a pod that has crashed or is both outdated and down. A pod that is down already costs
  // nothing to replace, and must not block a fix. Returns whether it is outdated, and still ready.
  bool heal(const Pod& pod) {
    if (pod.exit) {
      replace_crashed(pod);
    } else if (is_outdated(snapshot_, pod)) {
      if (pod.ready) return true;
      remove(pod, job_.drain, Delete::Broken);
    }
    return false;
  }

  void heal_and_roll() {
    int budget = job_.rollout.allowed_down(snapshot_.desired(), snapshot_.surge());
    std::vector<const Pod*> outdated;
    for (const auto& [index, pod] : slots_) {
      if (!is_available(pod)) --budget;
      if (pod != nullptr && !pod->leaving() && heal(*pod)) outdated.push_back(pod);
    }
    // An extra pod stands in for one that is down, so it goes only as the budget allows.
    std::vector<const Pod*> spare;
    for (const auto* pod : extra_pods(snapshot_)) {
      budget += is_available(pod) ? 1 : 0;
      if (!outdated.empty() && !heal(*pod)) continue;
      if (pod->ready) {
        spare.push_back(pod);
      } else {
        remove(*pod, job_.drain, Delete::Broken);
      }
    }
    for (const auto* pod : spare) {
      const int cost = is_available(pod) ? 1 : 0;
      if (budget < cost) continue;
      budget -= cost;
      retire(*pod);
    }
    for (const auto* pod : outdated) {
      if (budget-- > 0) {
        retire(*pod);
      } else {
        ++left_to_roll_;
      }
    }
  }

  void surge() {
    const int desired = snapshot_.desired();
    const int count = std::min(snapshot_.surge(), left_to_roll_);
    if (count == 0 || !may_create()) return;
    std::set<int> taken;
    for (const auto& pod : snapshot_.pods()) taken.insert(pod->index);
    for (int index = desired; index < desired + count; ++index) {
      if (taken.contains(index) || has_succeeded(index)) continue;
      plan_.actions.emplace_back(Create{index, revision_for(snapshot_, index)});
    }
  }

  void clear_old_group() {
    for (const auto& [index, pod] : slots_) {
      if (pod == nullptr || pod->leaving() || pod->group == group_.key) continue;
      if (pod->exit || pod->restarts > 0) {
        replace_crashed(*pod);
      } else {
        retire(*pod);
      }
    }
  }

  // Returns whether pods may be made: no member of an old group is left, and every pool exists.
  [[nodiscard]] bool may_create() const {
    const auto& view = snapshot_.view;
    if (awaits_gang(snapshot_)) return false;
    if (job_.runtime == api::Runtime::Native) return true;
    for (const auto& job : view.cluster->spec.jobs) {
      if (view.pool(job.name) == nullptr) return false;
    }
    for (const auto& name : group_.jobs) {
      const auto& [pool, pods] = view.jobs.at(name);
      for (const auto& pod : pods) {
        if (pod->group != group_.key && !pool->status.run.succeeded.contains(pod->index)) {
          return false;
        }
      }
    }
    return true;
  }

  void fill_gaps() {
    if (!may_create()) return;
    for (auto slot = slots_.rbegin(); slot != slots_.rend(); ++slot) {
      const auto& revision = revision_for(snapshot_, slot->index);
      if (slot->pod == nullptr &&
          (snapshot_.template_error.empty() || revision != snapshot_.revision)) {
        plan_.actions.emplace_back(Create{slot->index, revision});
      }
    }
  }

  void annotate_peers() {
    const auto waits = [](const Slot& slot) {
      return slot.pod != nullptr && slot.pod->awaits_peers && !slot.pod->leaving();
    };
    std::optional<Time> since;
    auto slots = slots_;
    for (const auto* pod : extra_pods(snapshot_)) slots.push_back({pod->index, pod});
    for (const auto& slot : slots) {
      if (waits(slot)) since = std::min(since.value_or(Time::max()), slot.pod->meta.created);
    }
    if (!since) return;
    auto peers = peer_addresses(snapshot_.view, job_, /*needed_only=*/false);
    if (!peers && reached(*since + peer_patience)) {
      peers = peer_addresses(snapshot_.view, job_, /*needed_only=*/true);
    }
    if (!peers) return;
    const auto hash = short_hash(*peers);
    const auto shared = std::make_shared<const std::string>(*std::move(peers));
    for (const auto& slot : slots) {
      if (waits(slot) && slot.pod->peers_hash != hash) {
        plan_.actions.emplace_back(AnnotatePeers{slot.pod, shared});
      }
    }
  }

  // Asks to be woken at each moment when advance() may come to another conclusion.
  void watch_the_clock() {
    const auto& since = snapshot_.pool().status.rollout.waiting_since;
    if (since) reached(deadline_from(snapshot_, *since));
    for (const auto* pod : pods_on_trial(snapshot_)) {
      if (pod->serving()) reached(available_at(snapshot_, *pod));
      if (!since) continue;
      reached(pod->serving() ? available_at(snapshot_, *pod, proving_time)
                             : deadline_from(snapshot_, pod->trial_start()));
    }
  }

  const Snapshot& snapshot_;
  const api::Job& job_;
  Group group_;
  std::vector<Slot> slots_;
  int left_to_roll_ = 0;
  Plan plan_;
};

}  // namespace

Time replaceable_at(const Snapshot& snapshot, const Pod& pod) {
  const auto found = snapshot.crashes.find(pod.index);
  if (found == snapshot.crashes.end() || found->second == 0) return {};
  return pod.meta.created + std::min(Seconds(1 << std::min(found->second - 1, 9)), Seconds(300));
}

Plan plan(const Snapshot& snapshot) { return Planner(snapshot).run(); }

}  // namespace tensor::controllers
