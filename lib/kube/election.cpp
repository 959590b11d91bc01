#include "lib/kube/election.hpp"

namespace tensor::kube {

Election::Move Election::observe(const LeaseRecord& record, Instant now) {
  if (record.version != seen_version_) {
    seen_version_ = record.version;
    seen_since_ = now;
  }
  if (record.holder == identity_) return Move::Claim;
  // Someone else may have led since, so what we remember is no longer the whole story.
  if (has_led()) return Move::Quit;
  return record.holder.empty() || now - seen_since_ >= record.duration ? Move::Claim : Move::Wait;
}

}  // namespace tensor::kube
