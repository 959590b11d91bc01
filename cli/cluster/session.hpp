// Session is how a CLI command reads and edits one TensorCluster on the API server. It has no
// cache, so each call is a request. It is as thread-safe as its kube::Client.
#pragma once

#include "cli/commands.hpp"
#include "domain/view/view.hpp"
#include "lib/kube/client.hpp"
#include "lib/support/json.hpp"

namespace tensor::cli {

// Holds a TensorCluster as stored and as parsed, with its pools.
struct Observed {
  Json object;
  ClusterView view;

  [[nodiscard]] const api::Cluster& cluster() const { return *view.cluster; }
  // Throws if the operator has yet to create the job's pool.
  [[nodiscard]] const api::Pool& pool(const api::Job& job) const;
  // Returns the JSON pointer of a job in `object`.
  [[nodiscard]] std::string pointer(const api::Job& job) const;
};

class Session {
 public:
  explicit Session(const Options& options);

  kube::Client client;
  kube::Key key;  // The TensorCluster's namespace and name.

  // Throws if there is no such cluster.
  [[nodiscard]] Json fetch();
  [[nodiscard]] Observed observe();
  // Throws if the cluster is a run that has ended, which no command can change.
  [[nodiscard]] Observed observe_unfinished();
  // Gives each pool its own pods, by index.
  void add_pods(Observed& seen);
  // Lists the objects that carry the cluster's label.
  [[nodiscard]] Json::array_t list(const kube::Resource& resource,
                                   const std::string& selector = "");
  // Returns the gateway's pod, unless it is absent or being deleted.
  [[nodiscard]] std::optional<Pod> gateway_pod();

  // Sets fields by JSON pointer, or removes them with null, unless the spec has changed since.
  void edit(const Observed& seen, const std::map<std::string, Json>& changes);
};

// Holds an argument of the form JOB or JOB/INDEX.
struct TaskChoice {
  std::string job;
  std::optional<int> index;
};
[[nodiscard]] TaskChoice parse_task(const std::string& text);

// Lists the namespace's clusters for completion, or the jobs of the one that is named.
[[nodiscard]] std::vector<std::string> names_to_complete(const Options& options);

}  // namespace tensor::cli
