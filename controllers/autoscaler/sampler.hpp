// Sampler scrapes one pool's tasks and gateway about once a second, on background threads, so that
// the autoscaler's reconcile never waits for a pod. Only that reconcile may call it.
#pragma once

#include "controllers/autoscaler/read_schedule.hpp"
#include "controllers/common/context.hpp"

namespace tensor::controllers {

class Sampler {
 public:
  static constexpr Duration interval{1000};

  // Starts a round if one is due and none is running; `on_done` is called from its thread.
  // Returns when the next is due.
  Time sample(Context& context, const ClusterView& view, const api::Job& job,
              std::function<void()> on_done);

  [[nodiscard]] std::vector<hpa::Proposal> propose(const api::Job& job, int current,
                                                   const Pods& pods, Time now) const;

 private:
  struct Shared {
    std::mutex mutex;
    bool sampling = false;
    Readings readings;
    ReadSchedule schedule;
  };
  class Round;

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  Time next_round_;
  Time next_usage_;
};

}  // namespace tensor::controllers
