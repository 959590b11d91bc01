#include "controllers/common/children.hpp"

#include <fmt/format.h>

#include "domain/resources/drift.hpp"
#include "lib/support/hash.hpp"
#include "lib/support/input_error.hpp"
#include "lib/support/text.hpp"

namespace tensor::controllers {
namespace {

Child parse_child(const Json& object) {
  auto kept = object;
  kept.erase("status");
  const auto meta = kube::parse_meta(object);
  const auto& annotations = at(object, {"metadata", "annotations"});
  Child child{
      meta,
      dump(kept),
      text_at(object, {"spec", "clusterIP"}),
      text_at(object, {"metadata", "labels", topology::cluster_label}),
      {text_at(annotations, {operator_annotation}), text_at(annotations, {challenger_annotation})},
      int_at(object, {"status", "observedGeneration"}) == meta.generation &&
          int_at(object, {"status", "updatedReplicas"}) > 0 &&
          int_at(object, {"status", "availableReplicas"}) > 0};
  for (const auto& condition : items_at(object, {"status", "conditions"})) {
    if (text_at(condition, {"type"}) == "ReplicaFailure" &&
        text_at(condition, {"status"}) == "True") {
      child.failure = head(text_at(condition, {"message"}), 2000);
    }
  }
  for (const auto& point : items_at(object, {"status", "loadBalancer", "ingress"})) {
    if (child.ingress.empty()) child.ingress = text_at(point, {"ip"}, text_at(point, {"hostname"}));
  }
  return child;
}

}  // namespace

Children::Children(kube::Client& client, kube::Resource resource,
                   const std::vector<std::string>& namespaces, const kube::WatchOptions& options)
    : informer(client, resource, namespaces, options, parse_child), client_(client) {}

std::optional<Problem> Children::ensure(const kube::Meta& owner, const DesiredObject& desired,
                                        Verified& verified) {
  if (!desired.make) {
    const auto unwanted = find(owner, desired.name);
    if (unwanted && !unwanted->meta.deletion) informer.remove(unwanted->meta);
    return std::nullopt;
  }
  const auto& resource = informer.resource();
  const kube::Key key{owner.key.ns, desired.name};
  auto& match = verified[{resource.kind, desired.name}];
  auto child = informer.get(key);
  const bool unchanged = child && child->meta.version == match.version;
  if (unchanged && desired.inputs == match.inputs) return std::nullopt;
  try {
    auto wanted = desired.make();
    const auto hash = short_hash(dump(wanted));
    wanted["metadata"]["annotations"][hash_annotation] = hash;
    if (!child) child = informer.create_or_fetch(key, wanted);
    if (child->meta.owner_uid != owner.uid) return name_taken(resource, desired.name);
    if (const auto& holder = child->claim.holder;
        !holder.empty() &&
        holder != text_at(wanted, {"metadata", "annotations", operator_annotation})) {
      return std::nullopt;  // It is another release's.
    }
    if (!unchanged || hash != match.hash) child = repair(std::move(child), wanted);
    match = {child->meta.version, desired.inputs, hash};
    return std::nullopt;
  } catch (const InputError& error) {
    return Problem{reason::invalid_template, error.what()};
  } catch (const kube::ApiError& error) {
    return problem_of(resource, desired.name, error);
  }
}

std::shared_ptr<const Child> Children::repair(std::shared_ptr<const Child> child,
                                              const Json& wanted) {
  const auto live = kube::decode(child->text);
  if (child->meta.deletion || !has_drifted(live, wanted)) return child;
  const auto& key = child->meta.key;
  return informer.write(
      key, [&] { return client_.replace(informer.resource().path(key), repaired(live, wanted)); });
}

std::shared_ptr<const Child> Children::find(const kube::Meta& owner, const std::string& name) {
  auto child = informer.get({owner.key.ns, name});
  return child && child->meta.owner_uid == owner.uid ? child : nullptr;
}

bool belongs_to(const kube::Meta& cluster, const Json& object) {
  const auto owner = kube::parse_meta(object).owner_uid;
  const auto label = text_at(object, {"metadata", "labels", topology::cluster_label});
  return owner.empty() ? label == cluster.key.name : owner == cluster.uid;
}

Problem name_taken(const kube::Resource& resource, const std::string& name) {
  return {reason::name_taken,
          fmt::format("the {} {} exists and belongs to something else, so it is left "
                      "alone; delete it, or choose another name",
                      resource.kind, name)};
}

bool is_over_quota(const kube::ApiError& error) { return error.mentions("exceeded quota"); }

void create_task_pod(Json pod, const RevisionSpec& revision_spec,
                     const std::function<void(const Json&)>& create) {
  try {
    create(pod);
  } catch (const kube::ApiError& error) {
    if (!error.refused() || error.outcome_unknown() || is_over_quota(error) ||
        !drop_default_user(pod, revision_spec)) {
      throw;
    }
    create(pod);
  }
}

Problem problem_of(const kube::Resource& resource, const std::string& name,
                   const kube::ApiError& error, const std::string& verb) {
  if (!error.refused()) throw;
  return {
      is_over_quota(error) ? reason::quota_exceeded : reason::refused,
      fmt::format("the API server refused {}the {} {}: {}", verb.empty() ? "" : "to " + verb + " ",
                  resource.kind, name, head(error.what(), 2000))};
}

kube::ApiError with_crd_remedy(const kube::ApiError& error) {
  if (!error.mentions("not declared in schema") && !error.mentions("unknown field")) return error;
  return {error.status(), error.reason(),
          fmt::format("the installed CRDs are older than this operator; run `kubectl apply -f "
                      "crds/` from its release ({})",
                      error.what())};
}

}  // namespace tensor::controllers
