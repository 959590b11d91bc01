// Sites keeps a link to each other gateway of a federation, and builds the routing table from its
// own membership and theirs. Each link has a thread, so none can hold up the tunnels or another
// link. It is thread-safe.
#pragma once

#include <functional>
#include <list>
#include <mutex>
#include <thread>

#include "gateway/relay/load.hpp"
#include "lib/tls/identity.hpp"

namespace tensor::gateway {

class Sites {
 public:
  using Publish = std::function<void(std::shared_ptr<const RoutingTable>)>;

  // `publish` is given each new table, in order. It runs under the lock, so must not call Sites.
  Sites(std::string pod_ip, Publish publish);
  ~Sites();

  void set_identity(tls::Identity identity);
  void set_membership(topology::Membership membership);
  // Takes the load of this gateway's own clients, over every site's tasks.
  void set_load(Load load);

  // Returns whether that site's gateway answers ours.
  [[nodiscard]] bool reaches(const std::string& site);

 private:
  struct Link {
    Peer peer;
    bool registered = true;
    bool reachable = false;
    bool ended = false;
    Monotonic::time_point last_response = Monotonic::now();
    std::jthread thread;
  };
  class Caller;

  void follow(Link& link, const std::stop_token& stop);
  void note_failure(Link& link, const std::string& failure);
  void rebuild();

  std::string pod_ip_;
  Publish publish_;
  std::mutex mutex_;
  tls::Identity identity_;
  std::optional<topology::Membership> membership_;
  std::shared_ptr<const RoutingTable> table_;
  std::vector<Peer> published_;
  std::int64_t changes_ = 0;
  Load load_;
  std::list<Link> links_;
};

}  // namespace tensor::gateway
