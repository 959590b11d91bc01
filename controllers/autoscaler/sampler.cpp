#include "controllers/autoscaler/sampler.hpp"

#include "lib/support/parallel.hpp"
#include "lib/support/text.hpp"

namespace tensor::controllers {
namespace {

// How often metrics-server is read. It has nothing new sooner.
constexpr Seconds usage_interval{5};

std::map<std::string, Usage> parse_usage(const Json& items) {
  std::map<std::string, Usage> by_pod;
  for (const auto& item : items_at(items, {})) {
    const auto total = [&](std::string_view resource) {
      double sum = 0;
      for (const auto& container : items_at(item, {"containers"})) {
        sum +=
            static_cast<double>(api::read_quantity(at(container, {"usage", resource})).value_or(0));
      }
      return api::to_milli(sum / 1000);
    };
    const auto window = parse_duration(text_at(item, {"window"})).value_or(Duration(0));
    by_pod[text_at(item, {"metadata", "name"})] = {
        time_at(item, {"timestamp"}).value_or(Time()) - window, total("cpu"), total("memory")};
  }
  return by_pod;
}

}  // namespace

class Sampler::Round {
 public:
  Context& context;
  std::shared_ptr<Shared> shared;
  api::Job job;
  Pods pods;
  std::vector<std::string> names;
  std::optional<GatewayTarget> gateway;
  std::shared_ptr<const api::Pool> usage_of;

  void run() const {
    // The gateway goes first: it is what wakes a pool.
    if (gateway) read_gateway();
    read_tasks(ReadSchedule::sentinels(pods));
    read_tasks(other_tasks());
    if (usage_of) read_usage();
    const std::lock_guard lock(shared->mutex);
    // Each of the pods has an entry by now, so any more are of pods that have gone.
    if (auto& tasks = shared->readings.tasks; tasks.size() > pods.size()) {
      std::set<std::string> present;
      for (const auto& pod : pods) present.insert(pod->meta.uid);
      std::erase_if(tasks, [&](const auto& entry) { return !present.contains(entry.first); });
    }
    shared->sampling = false;
  }

 private:
  void record(const std::function<Series&()>& series,
              const std::function<std::map<std::string, double>()>& read) const {
    try {
      auto values = read();
      const auto time = context.clock();
      const std::lock_guard lock(shared->mutex);
      series().add({time, std::move(values)});
    } catch (const std::exception& error) {
      const std::lock_guard lock(shared->mutex);
      series().fail(error.what());
    }
  }

  void read_gateway() const {
    record([&]() -> Series& { return shared->readings.gateway; },
           [&]() -> std::map<std::string, double> {
             return {{"pending_tasks", context.scraper.read_gateway(*gateway).pending_tasks}};
           });
  }

  [[nodiscard]] Pods other_tasks() const {
    const std::lock_guard lock(shared->mutex);
    return shared->schedule.others(job, pods, shared->readings, context.clock());
  }

  void read_tasks(const Pods& due) const {
    parallel_for(due.size(), reads_at_once, [&](std::size_t i) { read_task(*due[i]); });
  }

  void read_task(const Pod& pod) const {
    record(
        [&]() -> Series& {
          auto& series = shared->readings.tasks[pod.meta.uid];
          if (series.restarts != pod.restarts) series = {.restarts = pod.restarts};
          return series;
        },
        [&] { return context.scraper.read_task(pod, names); });
  }

  void read_usage() const {
    std::map<std::string, Usage> usage;
    std::string error;
    try {
      usage = parse_usage(
          context.scraper.read_pod_metrics(usage_of->meta.key.ns, usage_of->status.selector));
    } catch (const std::exception& failure) {
      error =
          "a Custom job's CPU and memory come from metrics.k8s.io, so install metrics-server: " +
          head(failure.what(), 300);
    }
    const std::lock_guard lock(shared->mutex);
    shared->readings.usage = std::move(usage);
    shared->readings.usage_error = std::move(error);
  }
};

Time Sampler::sample(Context& context, const ClusterView& view, const api::Job& job,
                     std::function<void()> on_done) {
  const auto now = context.clock();
  const std::lock_guard lock(shared_->mutex);
  if (now < next_round_ && next_round_ <= now + interval) return next_round_;
  if (shared_->sampling) return now + interval;
  next_round_ = now + interval;

  const auto& [pool, pods] = view.jobs.at(job.name);
  Round round{.context = context, .shared = shared_, .job = job, .names = series_to_read(job)};
  for (const auto& pod : pods) {
    if (pod->serving() && !round.names.empty()) round.pods.push_back(pod);
  }
  if (uses(job, api::MetricSource::External)) {
    round.gateway = context.gateway_of(*view.cluster, job.name);
    // A pool at zero has nothing else to read, so the gateway may answer the moment work comes.
    if (round.gateway && pool->spec.replicas == 0) round.gateway->hold = interval * 19 / 20;
  }
  if (job.runtime == api::Runtime::Custom && uses(job, api::MetricSource::Resource) &&
      now >= next_usage_ && !pool->status.selector.empty()) {
    round.usage_of = pool;
    next_usage_ = now + usage_interval;
  }
  context.scraper.in_background([round = std::move(round), on_done = std::move(on_done)] {
    round.run();
    on_done();
  });
  shared_->sampling = true;
  return next_round_;
}

std::vector<hpa::Proposal> Sampler::propose(const api::Job& job, int current, const Pods& pods,
                                            Time now) const {
  const std::lock_guard lock(shared_->mutex);
  return controllers::propose(job, current, pods, shared_->readings, now);
}

}  // namespace tensor::controllers
