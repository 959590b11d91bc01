#include "controllers/pool/plan.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "controllers/pool/advance.hpp"
#include "controllers/pool/report.hpp"
#include "controllers/pool/step.hpp"
#include "domain/view/fixtures_test.hpp"
#include "domain/view/gang.hpp"
#include "domain/view/group.hpp"
#include "lib/support/text.hpp"

namespace tensor::controllers {
namespace {

// A pool whose last good revision is "old", and whose template is "new".
Snapshot rolling(const api::Job& job, const std::vector<Pod>& pods) {
  Snapshot snapshot{noon, view_of({.jobs = {job}}), job, "new"};
  snapshot.view.jobs.at(job.name).pods = share(pods);
  edit_pool(snapshot.view, job.name).status.rollout = {"old", "new"};
  return snapshot;
}

std::string describe(const Snapshot& snapshot) {
  std::vector<std::string> words;
  for (const auto& action : plan(snapshot).actions) {
    if (const auto* create = std::get_if<Create>(&action)) {
      words.push_back("create " + std::to_string(create->index) + " " + create->revision);
    } else if (const auto* drain = std::get_if<Drain>(&action)) {
      words.push_back("drain " + std::to_string(drain->pod->index));
    } else {
      const auto& removal = std::get<Delete>(action);
      words.push_back("delete " + std::to_string(removal.pod->index) + " in " +
                      std::to_string(removal.grace.count()));
    }
  }
  return join(words, ", ");
}

Pod old_pod(int index) { return ready_pod(index, "old"); }

Pod broken(Pod pod) {
  pod.ready = pod.running = false;
  pod.failing = true;
  pod.problem = "ErrImagePull";
  return pod;
}

Pod draining(Pod pod, int seconds_left) {
  pod.drain_deadline = noon + Seconds(seconds_left);
  return pod;
}

TEST_CASE("a pool of three moves toward its spec, and says what it waits for") {
  struct Row {
    std::string name;
    api::Rollout rollout;
    std::vector<Pod> pods;
    std::string actions;
    std::string progress;
  };
  static const api::Rollout surging{.max_unavailable = {0, false}, .max_surge = {25, true}};
  static const api::Rollout with_partition{.max_surge = {1, false}, .partition = 2};
  const auto row = GENERATE(values<Row>({
      {"converged", {}, {ready_pod(0), ready_pod(1), ready_pod(2)}, "", "every task is up to date"},
      {"fills gaps", {}, {ready_pod(1)}, "create 0 new, create 2 new", "demo-worker-2 to be made"},
      {"drains the surplus from the top",
       {},
       {ready_pod(0), ready_pod(1), ready_pod(2), ready_pod(3), broken(ready_pod(4)), ready_pod(5)},
       "drain 5, delete 4 in 30, drain 3",
       "demo-worker-3 to stop"},
      {"rolls from the top",
       {},
       {old_pod(0), old_pod(1), old_pod(2)},
       "drain 2",
       "2 to be replaced"},
      {"uses its whole budget",
       {.max_unavailable = {2, false}},
       {old_pod(0), old_pod(1), old_pod(2)},
       "drain 2, drain 1",
       "to be replaced"},
      {"waits for a drain",
       {},
       {old_pod(0), old_pod(1), draining(old_pod(2), 5)},
       "",
       "2 to drain"},
      {"ends a drain at its deadline",
       {},
       {old_pod(0), old_pod(1), draining(old_pod(2), 0)},
       "delete 2 in 1",
       "2 to drain"},
      {"does not take a drained task's exit for a failure",
       {},
       {old_pod(0), old_pod(1),
        with(broken(old_pod(2)), [](Pod& pod) { pod.meta.deletion = noon; })},
       "",
       "2 to stop"},
      {"waits for a new pod",
       {},
       {old_pod(0), old_pod(1), broken(ready_pod(2))},
       "",
       "ErrImagePull"},
      {"replaces a broken old pod first",
       {},
       {broken(old_pod(0)), old_pod(1), old_pod(2)},
       "delete 0 in 30",
       "demo-worker-0 is not ready"},
      {"waits out minReadySeconds",
       {.min_ready = Seconds(5)},
       {old_pod(0), old_pod(1), with(ready_pod(2), [](Pod& pod) { pod.ready_since = noon; })},
       "",
       "(minReadySeconds)"},
      {"heals below the partition with the old revision",
       {.partition = 2},
       {old_pod(1), ready_pod(2)},
       "create 0 old",
       "demo-worker-0 to be made"},
      {"surges before it takes anything down",
       surging,
       {old_pod(0), old_pod(1), old_pod(2)},
       "create 3 new",
       "2 to be replaced"},
      {"waits for its extra pod",
       surging,
       {old_pod(0), old_pod(1), old_pod(2), broken(ready_pod(3))},
       "",
       "an extra pod"},
      {"rolls on the extra pod's account",
       surging,
       {old_pod(0), old_pod(1), old_pod(2), ready_pod(3)},
       "drain 2",
       "to be replaced"},
      {"keeps the extra pod for the last replacement",
       surging,
       {ready_pod(1), ready_pod(2), ready_pod(3)},
       "create 0 new",
       "0 to be made"},
      {"drains the extra pod at the end",
       surging,
       {ready_pod(0), ready_pod(1), ready_pod(2), ready_pod(3)},
       "drain 3",
       "3 to stop"},
      {"has no extra pod for a partition",
       with_partition,
       {old_pod(0), old_pod(1), ready_pod(2), ready_pod(3)},
       "drain 3",
       "3 to stop"},
      {"OnDelete waits",
       {.on_delete = true},
       {old_pod(0), old_pod(1), old_pod(2)},
       "",
       "you to delete"},
  }));
  CAPTURE(row.name);
  const auto snapshot =
      advance(rolling({.name = "worker", .replicas = 3, .rollout = row.rollout}, row.pods));
  CHECK(describe(snapshot) == row.actions);
  const auto progress = report(snapshot).conditions.at(1).message;
  CAPTURE(progress);
  CHECK(progress.find(row.progress) != std::string::npos);
}

TEST_CASE("a refused template takes nothing down, and gaps get the last good revision") {
  auto snapshot = rolling({.name = "worker", .replicas = 2}, {old_pod(1)});
  snapshot.template_error = "no";
  CHECK(describe(advance(snapshot)) == "create 0 old");
}

TEST_CASE("a revision is rolled back at its deadline, until the template changes") {
  auto snapshot = advance(rolling({.name = "worker", .replicas = 1}, {broken(ready_pod(0))}));
  CHECK(plan(snapshot).wake == noon + Seconds(600));
  snapshot.now += Seconds(599);
  CHECK(describe(advance(snapshot)).empty());
  snapshot.now += Seconds(1);
  snapshot = advance(snapshot);
  CHECK(describe(snapshot) == "delete 0 in 30");
  CHECK(report(snapshot).conditions.at(2).reason == "RolledBack");
  CHECK(revision_for(snapshot, 0) == "old");
  snapshot.revision = "newer";
  CHECK(revision_for(advance(snapshot), 0) == "newer");
}

Pod queued(Pod pod) {
  pod.ready = pod.running = false;
  pod.pending = pod.queued = true;
  pod.problem = "waiting in the queue team";
  return pod;
}

TEST_CASE("a queued pod runs down no deadline, and gets all of it once it is admitted") {
  auto snapshot = advance(rolling({.name = "worker", .replicas = 1}, {queued(ready_pod(0))}));
  snapshot.now += Seconds(100'000);
  snapshot = advance(snapshot);
  CHECK(describe(snapshot).empty());
  CHECK(report(snapshot).conditions.at(1).reason == "Queued");
  CHECK_FALSE(report(snapshot).conditions.at(2).holds);
  snapshot.view.jobs.at("worker").pods = share({broken(ready_pod(0))});
  CHECK(plan(advance(snapshot)).wake == snapshot.now + Seconds(600));
}

TEST_CASE("an extra pod that fails rolls the revision back, with nothing taken down") {
  const api::Job job{.name = "worker", .replicas = 1, .rollout = {.max_surge = {1, false}}};
  auto snapshot = advance(rolling(job, {old_pod(0), broken(ready_pod(1))}));
  snapshot.now += Seconds(600);
  snapshot = advance(snapshot);
  CHECK(describe(snapshot) == "delete 1 in 30");
  CHECK(report(snapshot).conditions.at(2).reason == "RolledBack");
}

TEST_CASE("workers wait for their gang's quota, and give theirs back if it waits long") {
  const api::Job job{.name = "worker", .replicas = 2};
  Snapshot snapshot{noon, view_of({.jobs = {job, {.name = "ps"}}, .queue = "team"}), job, "new"};
  snapshot.view.jobs.at("worker").pods = share({ready_pod(0)});
  auto& ps = snapshot.view.jobs.at("ps").pods;
  ps = share({with(queued(ready_pod(0)), [](Pod& pod) { pod.meta.created = noon; })});
  CHECK(describe(snapshot).empty());
  CHECK(plan(snapshot).wake == noon + Seconds(30));
  snapshot.now += Seconds(30);
  CHECK(describe(snapshot) == "drain 0");
  ps = share({ready_pod(0)});
  CHECK(describe(snapshot) == "create 1 new");
}

TEST_CASE("a member that has succeeded leaves its Kueue group, and the others are recounted") {
  const auto job = custom_job("worker", 2);
  Snapshot snapshot{
      noon,
      view_of({.jobs = {job, custom_job("chief", 1)}, .run = api::RunPolicy{}, .queue = "team"}),
      job, "new"};
  const auto member = [&, gang = kueue_group(snapshot.view)](int index) {
    return with(ready_pod(index), [&](Pod& pod) {
      std::tie(pod.gang, pod.gang_size, pod.native) = std::tuple(gang, 3, false);
      pod.group = group_of(snapshot.view, job).key;
      if (index == 1) pod.exit = Exit();
    });
  };
  auto& pods = snapshot.view.jobs.at("worker").pods = share({member(0), member(1)});
  edit_pool(snapshot.view, "worker").status.run.succeeded = {1};
  CHECK(plan(snapshot).actions == std::vector<Action>{RecountGang{pods[0].get(), 2, false},
                                                      RecountGang{pods[1].get(), 2, true}});
}

TEST_CASE("Always restarts a task that succeeds, except in a job that has a deciding task") {
  const auto policy = GENERATE(api::RestartPolicy::Always, api::RestartPolicy::OnFailure);
  const bool has_chief = GENERATE(false, true);
  auto job = custom_job("worker", 2);
  job.elastic = true;
  job.restart_policy = policy;
  api::ClusterSpec spec{.jobs = {job}, .run = api::RunPolicy{}};
  if (has_chief) spec.jobs.push_back(custom_job("chief", 1));
  Snapshot snapshot{noon, view_of(spec), job, "new"};
  std::vector pods{ready_pod(0), ready_pod(1)};
  for (auto& pod : pods) pod.native = false;
  pods[1].ready = pods[1].running = false;
  pods[1].exit = Exit();
  snapshot.view.jobs.at("worker").pods = share(pods);
  snapshot = advance(snapshot);
  snapshot.view.jobs.at("worker").pods = share({pods[0]});
  const bool restarts = policy == api::RestartPolicy::Always && has_chief;
  CHECK(describe(snapshot) == (restarts ? "create 1 new" : ""));
}

TEST_CASE("an adopted Native pod is replaced if it could not reach the others") {
  const api::Job job{.name = "worker", .replicas = 1};
  Snapshot snapshot{noon, view_of({.jobs = {job}, .tls = {true}}), job, "new"};
  auto& pods = snapshot.view.jobs.at("worker").pods = share({ready_pod(0)});
  CHECK(describe(snapshot) == "drain 0");
  pods = share({with(ready_pod(0), [](Pod& pod) { pod.encrypted = true; })});
  CHECK(describe(snapshot).empty());
}

TEST_CASE("only time in which the operator could act counts toward the deadline") {
  auto snapshot = advance(rolling({.name = "worker", .replicas = 1}, {broken(ready_pod(0))}));
  Outages outages;
  outages.start(noon - Seconds(100), noon + Seconds(10), noon + Seconds(40));
  for (int second = 41; second <= 900; ++second) {
    const bool frozen = second > 200 && second < 220;
    const bool cut_off = (second >= 100 && second < 140) || second >= 700;
    if (frozen) continue;
    outages.observe(cut_off ? 503 * (second % 2) : 404, {}, noon + Seconds(second));
    // A watch that is older than the outage ends.
    outages.observe(200, Seconds(second), noon + Seconds(second));
  }
  snapshot.outages = outages.until(noon + Seconds(900));
  CHECK(deadline_from(snapshot, noon) == noon + Seconds(600 + 30 + 40 + 20));
  snapshot.now = noon + Seconds(689);
  CHECK(describe(advance(snapshot)).empty());
  snapshot.now += Seconds(1);
  CHECK(describe(advance(snapshot)) == "delete 0 in 30");
}

TEST_CASE("the tasks of a fixed job share one list of peers") {
  auto snapshot = rolling(custom_job("worker", 3), {});
  std::vector pods{ready_pod(0), ready_pod(1), ready_pod(2)};
  for (auto& pod : pods) {
    pod.group = group_of(snapshot.view, snapshot.job).key;
    pod.ip = "10.0.0.1";
    pod.awaits_peers = true;
  }
  snapshot.view.jobs.at("worker").pods = share(pods);
  std::set<const std::string*> lists;
  for (const auto& action : plan(snapshot).actions)
    lists.insert(std::get<AnnotatePeers>(action).peers.get());
  CHECK(lists.size() == 1);
}

TEST_CASE("time spent waiting for quota does not count against a revision") {
  auto snapshot = advance(rolling({.name = "worker", .replicas = 1}, {}));
  snapshot.now += Seconds(5000);
  CHECK_FALSE(advance(snapshot).pool().status.rollout.waiting_since);
}

TEST_CASE("a pod that is ready between crashes does not pass for good") {
  const auto flapping = with(ready_pod(1), [](Pod& pod) {
    pod.restarts = 3;
    pod.ready_since = noon - Seconds(1);
  });
  CHECK(describe(advance(rolling({.name = "worker", .replicas = 2}, {old_pod(0), flapping})))
            .empty());
}

TEST_CASE("the backoff of a crashing index doubles, up to five minutes") {
  auto snapshot = rolling({.name = "worker"}, {});
  const auto pod = ready_pod(0);
  CHECK(replaceable_at(snapshot, pod) < pod.meta.created);
  for (const auto& [crashes, seconds] : {std::pair(1, 1), std::pair(4, 8), std::pair(90, 300)}) {
    snapshot.crashes[0] = crashes;
    CHECK(replaceable_at(snapshot, pod) == pod.meta.created + Seconds(seconds));
  }
}

TEST_CASE("a group that loses a member restarts whole") {
  auto snapshot = rolling(custom_job("worker", 2), {});
  const auto member = [key = group_of(snapshot.view, snapshot.job).key](Pod& pod) {
    pod.group = key;
    pod.native = false;
  };
  auto& pods = snapshot.view.jobs.at("worker").pods;
  pods = share({with(ready_pod(0), member)});
  CHECK(describe(advance(snapshot)) == "create 1 new");  // It is still forming.
  pods = share({with(ready_pod(0), member), with(ready_pod(1), member)});
  snapshot = advance(snapshot);
  snapshot.view.jobs.at("worker").pods.pop_back();
  CHECK(describe(advance(snapshot)) == "delete 0 in 30");
}

TEST_CASE("a new pool makes pods before it stores anything, and loses no way back by that") {
  const auto unstored = [](const std::vector<Pod>& pods) {
    auto snapshot = rolling({.name = "worker", .replicas = 1}, pods);
    edit_pool(snapshot.view, "worker").status = {};
    return report(advance(snapshot));
  };
  CHECK_FALSE(must_store(unstored({}), {}));
  // The operator died then, and the template changed before it was back.
  CHECK(unstored({old_pod(0)}).rollout.current_revision == "old");
  CHECK(must_store(unstored({old_pod(0)}), {}));
  CHECK(unstored({broken(old_pod(0))}).rollout.current_revision.empty());
}

}  // namespace
}  // namespace tensor::controllers
