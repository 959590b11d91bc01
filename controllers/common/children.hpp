#pragma once

#include <map>
#include <optional>

#include "domain/resources/desired.hpp"
#include "lib/kube/informer.hpp"

namespace tensor::controllers {

// An object that we only keep as we made it.
struct Child {
  kube::Meta meta;
  std::string text;        // Its JSON, without status.
  std::string cluster_ip;  // Of a Service.
  std::string operators;   // Of a NetworkPolicy: see operators_annotation.
  bool available = false;  // Of a Deployment.
};

// Which version of a child was last found to match which desired. It spares the comparison, and
// stops a fight with a webhook that always changes what we write.
struct Match {
  std::uint64_t version = 0;
  std::uint64_t inputs = 0;
  std::string hash;
};
using Verified = std::map<std::pair<std::string_view, std::string>, Match>;  // By kind and name.

// All children of one kind.
class Children {
 public:
  Children(kube::Client& client, kube::Resource resource,
           const std::vector<std::string>& namespaces, const kube::WatchOptions& options);

  // Creates, repairs or deletes the object. One that another owner holds is left alone.
  std::optional<Problem> ensure(const kube::Meta& owner, const DesiredObject& desired,
                                Verified& verified);
  // Null unless it is this owner's.
  [[nodiscard]] std::shared_ptr<const Child> find(const kube::Meta& owner, const std::string& name);

  kube::Informer<Child> informer;

 private:
  std::shared_ptr<const Child> repair(std::shared_ptr<const Child> child, const Json& wanted);

  kube::Client& client_;
};

[[nodiscard]] Problem name_taken(const kube::Resource& resource, const std::string& name);
// For a catch block: turns a refusal to store an object into a problem, and rethrows anything else.
[[nodiscard]] Problem problem_of(const kube::Resource& resource, const std::string& name,
                                 const kube::ApiError& error);
[[nodiscard]] bool is_over_quota(const kube::ApiError& error);
// For writes of our own kinds, where an unknown field can only mean outdated CRDs.
[[nodiscard]] kube::ApiError with_crd_remedy(const kube::ApiError& error);

}  // namespace tensor::controllers
