// The `suspend` and `resume` commands set and clear spec.suspend.

#include "cli/cluster/session.hpp"
#include "cli/output.hpp"

namespace tensor::cli {
namespace {

void set_suspend(const Options& options, bool suspend) {
  Session session(options);
  const auto seen = session.observe_unfinished();
  const auto& name = session.key.name;
  if (seen.cluster().spec.suspend == suspend) {
    return say(name + (suspend ? " is already suspended" : " is not suspended"));
  }
  session.edit(seen, {{"/spec/suspend", suspend}});
  say(name + (suspend ? " suspended" : " resumed"));
}

}  // namespace

void suspend(const Options& options) { set_suspend(options, true); }
void resume(const Options& options) { set_suspend(options, false); }

}  // namespace tensor::cli
