#include "domain/view/worker_image.hpp"

#include <algorithm>

#include "domain/api/quantity.hpp"
#include "domain/view/pod.hpp"
#include "lib/support/json.hpp"

namespace tensor {
namespace {

bool mentions(const std::string& name, const char* word) { return name.find(word) != name.npos; }

// These take a resource, as nvidia.com/mig-1g.5gb, or a device class, as gpu.nvidia.com.
bool is_nvidias_gpu(const std::string& name) {
  return name.starts_with("nvidia.com/") ||
         (mentions(name, "nvidia") && (mentions(name, "gpu") || mentions(name, "mig")));
}
bool is_anothers_gpu(const std::string& name) {
  return mentions(name, "gpu") && !is_nvidias_gpu(name);
}

std::vector<std::string> resources_of(const Json& container) {
  std::vector<std::string> names;
  for (const char* kind : {"limits", "requests"}) {
    for (const auto& [resource, amount] : members_at(container, {"resources", kind})) {
      if (api::read_quantity(amount) > 0) names.push_back(resource);
    }
  }
  return names;
}

std::vector<DeviceClaim> claims_of(const Json& pod) {
  std::vector<DeviceClaim> claims;
  for (const auto& used : items_at(task_container(pod), {"resources", "claims"})) {
    for (const auto& claim : items_at(pod, {"spec", "resourceClaims"})) {
      if (at(claim, {"name"}) != at(used, {"name"})) continue;
      const auto shared = text_at(claim, {"resourceClaimName"});
      claims.push_back({text_at(claim, {"resourceClaimTemplateName"}, shared), shared.empty()});
    }
  }
  return claims;
}

}  // namespace

WorkerImage choose_worker_image(const api::Job& job, const Settings& settings,
                                const ReadClasses& read_classes) {
  const auto pod = parse_json(job.pod_template);
  const auto& container = task_container(pod);
  if (job.runtime == api::Runtime::Custom || container.contains("image")) return {};
  WorkerImage chosen;
  auto devices = resources_of(container);
  for (const auto& claim : claims_of(pod)) {
    const auto classes = claim.name.empty() ? std::vector<std::string>() : read_classes(claim);
    if (classes) devices.insert(devices.end(), classes->begin(), classes->end());
    if (!classes) chosen.unread_claim = claim.name;
  }
  const bool wants_cuda =
      !chosen.unread_claim.empty() || std::ranges::any_of(devices, is_nvidias_gpu);
  const bool gets_cuda = wants_cuda && !settings.gpu_worker_image.empty();
  chosen.image = gets_cuda ? settings.gpu_worker_image : settings.worker_image;
  chosen.wastes_gpu = wants_cuda != gets_cuda || std::ranges::any_of(devices, is_anothers_gpu);
  return chosen;
}

std::vector<std::string> device_classes(const Json& claim) {
  std::vector<std::string> classes;
  const auto fields = at(claim, {"spec"}).flatten();
  for (const auto& [pointer, value] : members_at(fields, {})) {
    if (pointer.ends_with("/deviceClassName")) classes.push_back(text_at(value, {}));
  }
  return classes;
}

}  // namespace tensor
