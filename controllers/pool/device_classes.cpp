#include "controllers/pool/device_classes.hpp"

#include "lib/kube/error.hpp"
#include "lib/support/json.hpp"

namespace tensor::controllers {

ReadClasses class_reader(kube::Client& client, const std::string& ns) {
  return [&client, ns](const DeviceClaim& claim) -> std::optional<std::vector<std::string>> {
    // Kubernetes 1.34, 1.33 and 1.32 each brought one of these.
    for (const char* version :
         {"resource.k8s.io/v1", "resource.k8s.io/v1beta2", "resource.k8s.io/v1beta1"}) {
      const auto kind =
          claim.is_template
              ? kube::Resource{version, "ResourceClaimTemplate", "resourceclaimtemplates"}
              : kube::Resource{version, "ResourceClaim", "resourceclaims"};
      try {
        const auto found = client.find(kind.path({ns, claim.name}));
        if (!found.is_null()) return device_classes(found);
      } catch (const kube::ApiError& error) {
        if (!error.refused()) throw;
      }
    }
    return std::nullopt;
  };
}

}  // namespace tensor::controllers
