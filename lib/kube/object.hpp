// Defines the plain values that name and describe any Kubernetes object: its key, its resource and
// its metadata. Nothing here does I/O, so pure code may include it.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>

#include "lib/support/clock.hpp"
#include "lib/support/json_fwd.hpp"

namespace tensor::kube {

struct Key {
  std::string ns;
  std::string name;
  auto operator<=>(const Key&) const = default;
  [[nodiscard]] std::string text() const { return ns + "/" + name; }
};

// Describes a namespaced kind of object, like a GroupVersionResource.
struct Resource {
  const char* api_version;
  const char* kind;
  const char* plural;

  // An empty namespace means all of them.
  [[nodiscard]] std::string collection(const std::string& ns) const;
  [[nodiscard]] std::string path(const Key& key) const;
};

inline constexpr Resource pods{"v1", "Pod", "pods"};
inline constexpr Resource services{"v1", "Service", "services"};
inline constexpr Resource config_maps{"v1", "ConfigMap", "configmaps"};
inline constexpr Resource secrets{"v1", "Secret", "secrets"};
inline constexpr Resource service_accounts{"v1", "ServiceAccount", "serviceaccounts"};
inline constexpr Resource limit_ranges{"v1", "LimitRange", "limitranges"};
inline constexpr Resource events{"v1", "Event", "events"};
inline constexpr Resource deployments{"apps/v1", "Deployment", "deployments"};
inline constexpr Resource revisions{"apps/v1", "ControllerRevision", "controllerrevisions"};
inline constexpr Resource leases{"coordination.k8s.io/v1", "Lease", "leases"};
inline constexpr Resource network_policies{"networking.k8s.io/v1", "NetworkPolicy",
                                           "networkpolicies"};
inline constexpr Resource disruption_budgets{"policy/v1", "PodDisruptionBudget",
                                             "poddisruptionbudgets"};
inline constexpr Resource roles{"rbac.authorization.k8s.io/v1", "Role", "roles"};
inline constexpr Resource role_bindings{"rbac.authorization.k8s.io/v1", "RoleBinding",
                                        "rolebindings"};

struct Meta {
  Key key;
  std::string uid;
  // This is the resourceVersion, which grows with every write to one kind of object.
  std::uint64_t version = 0;
  std::int64_t generation = 0;
  Time created;
  std::optional<Time> deletion;  // The grace period ends at this time.
  std::string owner_uid;         // The owner is the object's controller.
  std::string owner_name;
};

[[nodiscard]] Meta parse_meta(const Json& object);

// Starts an object with its apiVersion, kind, name and namespace.
[[nodiscard]] Json new_object(const Resource& resource, const Key& key);
// Adds the owner to those that the object has.
void set_controller(Json& object, const Resource& owner_resource, const Meta& owner);

}  // namespace tensor::kube
