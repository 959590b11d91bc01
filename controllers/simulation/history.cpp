#include "controllers/simulation/history.hpp"

#include "controllers/simulation/operator.hpp"

namespace tensor::controllers::simulation {
namespace {

class History {
 public:
  History(unsigned seed, Bug bug) : world_(seed + 1), bug_(bug) {
    world_.clusters.put({.meta = {.key = {"", "demo"}, .uid = "demo"}, .spec = random_spec()});
    restart_operator();
  }

  void run() {
    for (int step = 0; step < 250; ++step) disturb();
    edit([](api::ClusterSpec& spec, api::Job&) { spec.suspend = false; });
    settle();
    if (world_.cluster().spec.run) {
      check_run_ends();
    } else {
      check_converged();
    }
  }

 private:
  int roll(int sides) { return world_.roll(sides); }

  api::ClusterSpec random_spec() {
    api::ClusterSpec spec;
    api::Job job{.name = "worker", .replicas = 1 + roll(6), .pod_template = "good", .hash = "0"};
    job.rollout = {.on_delete = roll(8) == 0,
                   .max_unavailable = {1 + roll(2), false},
                   .min_ready = Seconds(roll(2) * 3),
                   .progress_deadline = Seconds(20),
                   .auto_rollback = roll(4) != 0};
    if (roll(2) == 0) {
      job.runtime = api::Runtime::Custom;
      job.elastic = roll(2) == 0;
      if (roll(2) == 0) spec.run = {.all_workers = true, .backoff_limit = roll(5)};
    }
    if (job.elastic && roll(2) == 0) {
      job.rollout.max_surge = {1 + roll(2), false};
      job.rollout.max_unavailable.value = roll(2);
    }
    if (job.elastic && !spec.run && roll(2) == 0) {
      job.replicas.reset();
      const auto rules = [&] {
        return api::ScalingRules{Seconds(0), {{api::PolicyType::Pods, 1 + roll(2), Seconds(15)}}};
      };
      job.autoscaling = {.max_replicas = 8, .up = rules(), .down = rules()};
    }
    spec.jobs = {job};
    if (!job.elastic && roll(2) == 0) {
      job.name = "chief";
      job.replicas = 1;
      spec.jobs.push_back(job);
    }
    return spec;
  }

  void restart_operator() {
    operator_.emplace(world_, bug_);
    operator_->percent_of_writes_failing = 10;
  }

  void edit(const std::function<void(api::ClusterSpec&, api::Job&)>& change) {
    world_.clusters.edit("demo", [&](api::Cluster& cluster) {
      change(cluster.spec, cluster.spec.jobs[0]);
      ++cluster.meta.generation;
      for (auto& job : cluster.spec.jobs) job.hash = std::to_string(cluster.meta.generation);
    });
  }

  void edit_at_random() {
    edit([&](api::ClusterSpec& spec, api::Job& job) {
      const int choice = roll(10);
      if (choice < 5) {
        job.pod_template = (roll(3) == 0 && !spec.run ? "bad" : "good") + std::to_string(roll(3));
      } else if (choice < 8 && job.replicas) {
        job.replicas = roll(7) + (spec.run ? 1 : 0);
      } else if (choice == 8) {
        job.rollout.partition = roll(2) * roll(4);
      } else {
        spec.suspend = !spec.suspend && roll(2) == 0;
      }
    });
  }

  void harm_a_pod() {
    const auto& pods = world_.pods.objects;
    if (pods.empty()) return;
    const auto pod = std::next(pods.begin(), roll(static_cast<int>(pods.size())))->second;
    const auto& name = pod->meta.key.name;
    switch (roll(8)) {
      case 0:
        return world_.delete_pod(name);
      case 1:
        return world_.exit_task(name, roll(2) == 0 ? 1 : 137);
      case 2:
        return world_.exit_task(name, 0);
      default:
        if (world_.busy.erase(pod->meta.uid) == 0) world_.busy.insert(pod->meta.uid);
    }
  }

  void disturb() {
    const int choice = roll(100);
    const auto& jobs = world_.cluster().spec.jobs;
    const auto job = jobs[roll(static_cast<int>(jobs.size()))].name;
    if (choice < 30) {
      operator_->reconcile_pool(job);
    } else if (choice < 38) {
      operator_->reconcile_cluster();
    } else if (choice < 46) {
      operator_->autoscale(job, roll(10));
    } else if (choice < 64) {
      operator_->deliver_events(1 + roll(12));
    } else if (choice < 78) {
      world_.run_kubelet(false);
    } else if (choice < 88) {
      world_.now += Seconds(1 + roll(4));
    } else if (choice < 94) {
      harm_a_pod();
    } else if (choice < 98) {
      edit_at_random();
    } else {
      restart_operator();
    }
  }

  // Time moves only to the moments that the operator asks for, so a missed one shows.
  void settle() {
    operator_->percent_of_writes_failing = 0;
    const auto writes = [&] {
      return world_.pods.version + world_.pools.version + world_.clusters.version;
    };
    for (int round = 0; round < 500; ++round) {
      const auto before = writes();
      operator_->deliver_events(100'000);
      operator_->reconcile_cluster();
      std::optional<Time> wake;
      for (const auto& job : std::vector(world_.cluster().spec.jobs)) {
        const auto requested = operator_->reconcile_pool(job.name);
        if (requested) wake = std::min(*requested, wake.value_or(*requested));
      }
      world_.run_kubelet(true);
      if (writes() != before) continue;
      if (!wake) return;
      world_.now = *wake;
    }
    throw Violation("it never came to rest");
  }

  void check_run_ends() {
    for (const auto& [name, pod] : std::map(world_.pods.objects)) world_.exit_task(name, 0);
    settle();
    if (!world_.cluster().finished()) throw Violation("a run did not finish");
    for (const auto& [name, pod] : world_.pods.objects) {
      if (!pod->exit) throw Violation("a finished run kept a task");
    }
  }

  void check_converged() {
    const auto job = world_.cluster().spec.jobs[0];
    const auto& rollout = world_.pools.find(job.name)->status.rollout;
    const bool can_roll_back = job.rollout.auto_rollback && !rollout.current_revision.empty();
    if (!is_bad(job.pod_template) || can_roll_back) check_all_ready();
    // Whatever came before, a good template must get everywhere with no help.
    edit([](api::ClusterSpec&, api::Job& it) {
      it.pod_template = "fixed";
      it.rollout.partition = 0;
    });
    settle();
    check_all_ready();
    for (const auto& [name, pod] : world_.pods.objects) {
      if (pod->meta.owner_uid == job.name && pod->revision != "fixed" && !job.rollout.on_delete) {
        throw Violation("a corrected template did not converge");
      }
    }
  }

  void check_all_ready() const {
    std::size_t wanted = 0;
    for (const auto& [name, pool] : world_.pools.objects) wanted += pool->spec.replicas;
    std::size_t serving = 0;
    for (const auto& [name, pod] : world_.pods.objects) serving += pod->serving() ? 1 : 0;
    if (serving != wanted || world_.pods.objects.size() != wanted ||
        !api::holds(world_.cluster().status.conditions, condition::ready)) {
      throw Violation("it did not converge");
    }
  }

  World world_;
  Bug bug_;
  std::optional<Operator> operator_;
};

}  // namespace

std::string run_history(unsigned seed, Bug bug) {
  try {
    History(seed, bug).run();
    return "";
  } catch (const Violation& violation) {
    return violation.what();
  }
}

}  // namespace tensor::controllers::simulation
