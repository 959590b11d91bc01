// Children caches the owned objects of one simple kind, such as Services, and makes them match what
// is desired, much like controller-runtime's CreateOrUpdate. It is thread-safe. The functions after
// it serve any controller that creates objects, and mostly explain why the API server refused one.
#pragma once

#include <map>
#include <optional>

#include "controllers/common/claim.hpp"
#include "domain/resources/desired.hpp"
#include "lib/kube/informer.hpp"

namespace tensor::controllers {

// Holds a hash of the desired object. It reveals a field that we no longer set, as no diff can.
inline constexpr const char* hash_annotation = "tensor-operator.dev/hash";

// Holds what is cached of one owned object.
struct Child {
  kube::Meta meta;
  std::string text;        // This is its JSON, without status.
  std::string cluster_ip;  // Only a Service has this.
  std::string cluster;     // This is the value of its cluster label.
  ClaimRecord claim;       // Only the headless Service has this.
  bool available = false;  // Only a Deployment has this.
  std::string failure;     // This says why a Deployment's pod was refused.
  std::string ingress;     // This is a load balancer's IP or name.
};

// Records that a child at this resourceVersion matched the desired object. Later reconciles skip
// the comparison, so a mutating webhook cannot cause an endless rewrite.
struct Match {
  std::uint64_t version = 0;
  std::uint64_t inputs = 0;
  std::string hash;
};
using Verified = std::map<std::pair<std::string_view, std::string>, Match>;  // By kind and name.

class Children {
 public:
  Children(kube::Client& client, kube::Resource resource,
           const std::vector<std::string>& namespaces, const kube::WatchOptions& options);

  // Creates, repairs or deletes the object. One that another owner holds is left alone.
  std::optional<Problem> ensure(const kube::Meta& owner, const DesiredObject& desired,
                                Verified& verified);
  // Returns null unless the object exists and is this owner's.
  [[nodiscard]] std::shared_ptr<const Child> find(const kube::Meta& owner, const std::string& name);

  kube::Informer<Child> informer;

 private:
  std::shared_ptr<const Child> repair(std::shared_ptr<const Child> child, const Json& wanted);

  kube::Client& client_;
};

// Returns whether an object is a cluster's: by its owner, or by its label if a restore lost that.
[[nodiscard]] bool belongs_to(const kube::Meta& cluster, const Json& object);
[[nodiscard]] Problem name_taken(const kube::Resource& resource, const std::string& name);
// Creates a task's pod by calling `create`, a second time without our default user id if the first
// is refused. Only the API server can tell whether the namespace allows that id.
void create_task_pod(Json pod, const RevisionSpec& revision_spec,
                     const std::function<void(const Json&)>& create);
// Call this in a catch block. It returns a problem if the server rejected the object, or rethrows.
[[nodiscard]] Problem problem_of(const kube::Resource& resource, const std::string& name,
                                 const kube::ApiError& error, const std::string& verb = "");
[[nodiscard]] bool is_over_quota(const kube::ApiError& error);
// Rewords an unknown field in one of our own kinds, which can only mean outdated CRDs.
[[nodiscard]] kube::ApiError with_crd_remedy(const kube::ApiError& error);

}  // namespace tensor::controllers
