#include "lib/kube/watcher.hpp"

#include <algorithm>
#include <random>

#include <fmt/format.h>

#include "lib/support/json.hpp"
#include "lib/support/logging.hpp"
#include "lib/support/sleep.hpp"
#include "lib/support/text.hpp"

namespace tensor::kube {
namespace {

constexpr Duration first_backoff{800};
constexpr Duration longest_backoff = Seconds(10);
constexpr Seconds deadline_slack{5};

// Returns the size of a list's next page. Large pages raise our peak of memory, and small ones cost
// the server a walk of the rest each. So they start small, and grow along with the cache.
std::size_t page_size(std::size_t listed) { return std::clamp<std::size_t>(listed / 4, 100, 1000); }

// Adds jitter to a time, to spread reconnections out.
Duration up_to_half_more(Duration base) {
  thread_local std::minstd_rand random(std::random_device{}());
  return base + Duration(std::uniform_int_distribution<Duration::rep>(0, base.count() / 2)(random));
}

}  // namespace

Watcher::Watcher(Client& client, Resource resource, std::string ns, WatchOptions options,
                 WatchHandler handler)
    : client_(client),
      resource_(resource),
      ns_(std::move(ns)),
      options_(std::move(options)),
      handler_(std::move(handler)) {}

void Watcher::start() {
  last_heard_ = Monotonic::now();
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

void Watcher::stop() { thread_ = {}; }

bool Watcher::stalled() const {
  return last_heard_.load() < Monotonic::now() - 4 * (options_.timeout + deadline_slack);
}

void Watcher::run(const std::stop_token& stop) {
  for (auto backoff = first_backoff; !stop.stop_requested();) {
    std::optional<Monotonic::time_point> started;
    bool failed = false;
    try {
      if (version_.empty()) list(stop);
      started = Monotonic::now();
      watch(stop);
    } catch (const std::exception& error) {
      if (stop.stop_requested()) return;
      failed = true;
      const auto* api_error = dynamic_cast<const ApiError*>(&error);
      if (api_error == nullptr || api_error->status() == 410 ||
          api_error->reason() == "ResourceVersionTooLarge") {
        version_.clear();
      }
      log::warning("a watch failed, and will be tried again",
                   {{"resource", resource_.plural}, {"namespace", ns_}, {"error", error.what()}});
    }
    // A failure that took long is still a failure, unless the watch delivered something first.
    if (started && Monotonic::now() - *started >= Seconds(1) &&
        (!failed || last_heard_.load() > *started)) {
      backoff = first_backoff;
    } else {
      sleep_for(up_to_half_more(backoff), stop);
      backoff = std::min(2 * backoff, longest_backoff);
    }
  }
}

std::string Watcher::target(const std::string& query) const {
  auto text = resource_.collection(ns_) + "?" + query;
  if (!options_.label.empty()) text += "&labelSelector=" + percent_encode(options_.label);
  if (!options_.name.empty()) {
    text += "&fieldSelector=" + percent_encode("metadata.name=" + options_.name);
  }
  return text;
}

void Watcher::list(const std::stop_token& stop) {
  handler_.begin_list();
  std::string version;
  std::string next_page;
  std::size_t listed = 0;
  const auto take = [&](const Json& item) {
    handler_.list_item(item);
    ++listed;
  };
  do {
    auto query = fmt::format("limit={}", page_size(listed));
    if (!next_page.empty()) query += "&continue=" + percent_encode(next_page);
    const auto meta = decode_list(client_.send({.target = target(query)}, stop), take);
    version = text_at(meta, {"resourceVersion"});
    if (version.empty()) throw ApiError(0, "", "the API server's list is not whole");
    next_page = text_at(meta, {"continue"});
    last_heard_ = Monotonic::now();
  } while (!next_page.empty());
  handler_.end_list(parse_integer(version).value_or(0));
  version_ = version;
  synced_ = true;
}

void Watcher::watch(const std::stop_token& stop) {
  const auto timeout = std::chrono::floor<Seconds>(up_to_half_more(options_.timeout));
  const auto query = fmt::format("watch=true&allowWatchBookmarks=true&timeoutSeconds={}&{}={}",
                                 timeout.count(), "resourceVersion", percent_encode(version_));
  std::string buffer;
  std::exception_ptr failure;  // Exceptions must not cross cpp-httplib.
  const auto receive = [&](std::string_view piece) {
    try {
      for (auto end = piece.find('\n'); end != piece.npos; end = piece.find('\n')) {
        take_event(buffer.append(piece.substr(0, end)));
        buffer.clear();
        piece.remove_prefix(end + 1);
      }
      buffer.append(piece);
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    return !failure;
  };
  const auto started = Monotonic::now();
  client_.send({.target = target(query), .timeout = timeout + deadline_slack, .receive = receive},
               stop);
  if (failure) std::rethrow_exception(failure);
  // A watch that was closed at once proves nothing.
  if (Monotonic::now() - started >= timeout / 2) last_heard_ = Monotonic::now();
}

void Watcher::take_event(std::string_view line) {
  if (trim(line).empty()) return;
  const auto event = decode_event(line, handler_.is_known);
  const auto type = text_at(event, {"type"});
  const auto& object = at(event, {"object"});
  if (type == "ERROR") throw status_error(int_at(object, {"code"}).value_or(500), object);
  auto version = text_at(object, {"metadata", "resourceVersion"});
  if (version.empty()) throw ApiError(0, "", "a watch event is not whole");
  if (type != "BOOKMARK") handler_.event(object, type == "DELETED");
  version_ = std::move(version);
  last_heard_ = Monotonic::now();
}

}  // namespace tensor::kube
