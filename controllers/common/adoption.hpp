// Adopts objects that carry our labels and have lost their controller, as after an orphaning delete
// or a restore, much as a StatefulSet adopts pods. The cluster and pool controllers call it.
#pragma once

#include "lib/kube/informer.hpp"
#include "lib/support/logging.hpp"

namespace tensor::controllers {

// This lives for one reconcile of the owner.
class Adopter {
 public:
  Adopter(kube::Client& client, const kube::Resource& resource, const kube::Meta& owner)
      : client_(client), resource_(resource), owner_(owner) {}

  // Throws unless the owner is there to stay. The cache may not show an orphaning delete yet, and
  // whatever was adopted back would then be deleted with the owner.
  void confirm_owner() {
    if (confirmed_) return;
    const auto live = kube::parse_meta(client_.find(resource_.path(owner_.key)));
    if (live.uid != owner_.uid || live.deletion) {
      throw kube::ApiError(409, "Conflict", owner_.key.text() + " is being deleted");
    }
    confirmed_ = true;
  }

  template <class T>
  void adopt(kube::Informer<T>& informer, const kube::Meta& orphan) {
    if (orphan.deletion) return;
    confirm_owner();
    const auto live = client_.find(informer.resource().path(orphan.key));
    const auto meta = kube::parse_meta(live);
    if (meta.uid != orphan.uid || !meta.owner_uid.empty()) {
      informer.fetch(orphan.key);
      return;
    }
    Json patch;
    patch["metadata"]["ownerReferences"] = items_at(live, {"metadata", "ownerReferences"});
    kube::set_controller(patch, resource_, owner_);
    try {
      informer.patch_if_unchanged(meta, patch);
    } catch (const kube::ApiError& error) {
      if (!error.refused()) throw;
      // The object then shows as NameTaken, and holds up nothing else.
      log::warning("cannot adopt", {{"object", orphan.key.text()}, {"error", error.what()}});
    }
  }

 private:
  kube::Client& client_;
  kube::Resource resource_;
  const kube::Meta& owner_;
  bool confirmed_ = false;
};

}  // namespace tensor::controllers
