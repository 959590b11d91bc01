#include "lib/kube/object.hpp"

#include "lib/support/json.hpp"
#include "lib/support/text.hpp"

namespace tensor::kube {

std::string Resource::collection(const std::string& ns) const {
  const std::string version = api_version;
  return (version == "v1" ? "/api/" : "/apis/") + version +
         (ns.empty() ? "" : "/namespaces/" + percent_encode(ns)) + "/" + plural;
}

std::string Resource::path(const Key& key) const {
  return collection(key.ns) + "/" + percent_encode(key.name);
}

Meta parse_meta(const Json& object) {
  const auto& json = at(object, {"metadata"});
  Meta meta{.key = {text_at(json, {"namespace"}), text_at(json, {"name"})},
            .uid = text_at(json, {"uid"}),
            .version = static_cast<std::uint64_t>(
                parse_integer(text_at(json, {"resourceVersion"})).value_or(0)),
            .generation = int_at(json, {"generation"}).value_or(0),
            .created = time_at(json, {"creationTimestamp"}).value_or(Time()),
            .deletion = time_at(json, {"deletionTimestamp"})};
  for (const auto& owner : items_at(json, {"ownerReferences"})) {
    if (!flag_at(owner, {"controller"})) continue;
    meta.owner_uid = text_at(owner, {"uid"});
    meta.owner_name = text_at(owner, {"name"});
  }
  return meta;
}

Json new_object(const Resource& resource, const Key& key) {
  return {{"apiVersion", resource.api_version},
          {"kind", resource.kind},
          {"metadata", {{"name", key.name}, {"namespace", key.ns}}}};
}

void set_controller(Json& object, const Resource& owner_resource, const Meta& owner) {
  if (owner.uid.empty()) return;  // The owner is only a manifest so far.
  object["metadata"]["ownerReferences"].push_back({{"apiVersion", owner_resource.api_version},
                                                   {"kind", owner_resource.kind},
                                                   {"name", owner.key.name},
                                                   {"uid", owner.uid},
                                                   {"controller", true},
                                                   {"blockOwnerDeletion", true}});
}

}  // namespace tensor::kube
