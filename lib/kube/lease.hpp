// Lease runs leader election over a coordination.k8s.io Lease, so that one replica writes at a
// time. run() needs a thread of its own, and any thread may call may_write().
#pragma once

#include <mutex>
#include <stop_token>

#include "lib/kube/client.hpp"
#include "lib/kube/election.hpp"
#include "lib/kube/object.hpp"

namespace tensor::kube {

class Lease {
 public:
  // Holds when a leader acquired the Lease and last renewed it, by that leader's clock.
  struct Term {
    Time acquired;
    Time renewed;
  };

  // Of the options, only on_reply is used.
  Lease(const Config& config, Key key, const std::string& identity, const ClientOptions& options);

  // Acquires the Lease and renews it, until it is stopped or until it is lost.
  void run(const std::stop_token& stop);
  // Lets a standby take over at once. Call it after all work, and run(), have ended.
  void release();

  [[nodiscard]] bool may_write();
  // Returns the term of the leader that this one took over from, or an empty one.
  [[nodiscard]] Term previous_term();

 private:
  [[nodiscard]] Election::Move acquire_or_renew();

  // This has a client of its own, so that neither the rate limit nor other work delays a renewal.
  Client client_;
  Key key_;
  std::string identity_;
  std::mutex mutex_;
  Election election_;
  Term previous_term_;
  std::string reported_holder_;
};

}  // namespace tensor::kube
