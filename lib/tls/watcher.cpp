#include "lib/tls/watcher.hpp"

#include <utility>

#include "lib/support/input_error.hpp"
#include "lib/support/logging.hpp"
#include "lib/support/sleep.hpp"

namespace tensor::tls {
namespace {

constexpr Duration interval{500};

}  // namespace

Watcher::Watcher(const std::string& folder, std::function<void(const Identity&)> take) {
  const auto look = [folder, take = std::move(take)](Identity& current) {
    auto found = read_identity(folder);
    if (found == current && !current.key.empty()) return;
    try {
      const auto expiry = format_time(check(found, wall_time()));
      take(found);
      log::info("using a certificate", {{"folder", folder}, {"expires", expiry}});
    } catch (const InputError& error) {
      throw InputError(folder + ": " + error.what());
    }
    current = std::move(found);
  };
  Identity first;
  look(first);
  thread_ = std::jthread([look, current = std::move(first)](const std::stop_token& stop) mutable {
    for (std::string complaint; sleep_for(interval, stop);) {
      try {
        look(current);
        complaint.clear();
      } catch (const std::exception& error) {
        if (std::exchange(complaint, error.what()) == error.what()) continue;
        log::warning("keeping the last usable certificate", {{"error", complaint}});
      }
    }
  });
}

}  // namespace tensor::tls
