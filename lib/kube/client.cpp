#include "lib/kube/client.hpp"

#include <algorithm>
#include <thread>

#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include "lib/kube/decode.hpp"
#include "lib/support/input_error.hpp"
#include "lib/support/json.hpp"
#include "lib/support/sleep.hpp"
#include "lib/support/text.hpp"

namespace tensor::kube {
namespace {

constexpr std::size_t max_idle_connections = 32;
// A field that the server does not know must be an error, not dropped.
constexpr const char* strictly = "?fieldValidation=Strict";

http::Response send_until_stopped(http::Connection& connection, const http::Request& request,
                                  const std::stop_token& stop) {
  if (!stop.stop_possible()) return connection.send(request);
  // An interruption is lost if it comes before the request starts, so it is repeated.
  std::jthread interrupter;
  const std::stop_callback on_stop(stop, [&] {
    interrupter = std::jthread([&](const std::stop_token& finished) {
      do {
        connection.interrupt();
      } while (sleep_for(Duration(20), finished));
    });
  });
  return connection.send(request);
}

}  // namespace

ApiError status_error(int code, const Json& status, const std::string& fallback) {
  auto reason = text_at(status, {"reason"});
  for (const auto& cause : items_at(status, {"details", "causes"})) {
    const auto name = text_at(cause, {"reason"});
    if (name == "NamespaceTerminating" || name == "ResourceVersionTooLarge") reason = name;
  }
  return {
      code, reason,
      text_at(status, {"message"}, fmt::format("HTTP {}: {}", code, head(trim(fallback), 200)))};
}

Client::Client(Config config, ClientOptions options)
    : config_(std::move(config)), options_(std::move(options)), credentials_(config_) {}

Json Client::get(const std::string& path) { return exchange("GET", path, nullptr); }

Json Client::find(const std::string& path) {
  try {
    return get(path);
  } catch (const ApiError& error) {
    if (error.not_found()) return nullptr;
    throw;
  }
}

Json Client::create(const std::string& collection, const Json& object, bool dry_run) {
  return exchange("POST", collection + strictly + (dry_run ? "&dryRun=All" : ""), object);
}

Json Client::replace(const std::string& path, const Json& object) {
  return exchange("PUT", path + strictly, object);
}

Json Client::merge_patch(const std::string& path, const Json& patch) {
  return exchange("PATCH", path + strictly, patch, "application/merge-patch+json");
}

Json Client::apply(const std::string& path, const Json& object, const std::string& manager) {
  return exchange("PATCH", path + "?force=true&fieldManager=" + percent_encode(manager), object,
                  "application/apply-patch+yaml");
}

Json Client::remove(const std::string& path, const std::string& uid, const Removal& how) {
  Json options = {{"preconditions", {{"uid", uid}}}, {"propagationPolicy", "Background"}};
  if (how.grace) options["gracePeriodSeconds"] = how.grace->count();
  if (how.version) options["preconditions"]["resourceVersion"] = std::to_string(*how.version);
  try {
    auto reply = exchange("DELETE", path, options);
    const auto& meta = at(reply, {"metadata"});
    const bool lingers = int_at(meta, {"deletionGracePeriodSeconds"}).value_or(0) > 0 ||
                         !items_at(meta, {"finalizers"}).empty();
    if (lingers) return reply;
  } catch (const ApiError& error) {
    if (!error.not_found() && (!error.conflict() || how.version)) throw;
  }
  return nullptr;
}

Json Client::exchange(const char* method, const std::string& path, const Json& body,
                      const char* content_type) {
  http::Request request{.method = method,
                        .target = path,
                        .headers = {{"Accept", "application/json"}},
                        .timeout = options_.timeout};
  if (!body.is_null()) {
    request.headers["Content-Type"] = content_type;
    // These are escaped as Go does. The server keeps a ControllerRevision's data byte for byte, and
    // refuses every later patch, even the garbage collector's, if Go would spell it otherwise.
    request.body = absl::StrReplaceAll(dump(body), {{"<", "\\u003c"},
                                                    {">", "\\u003e"},
                                                    {"&", "\\u0026"},
                                                    {"\u2028", "\\u2028"},
                                                    {"\u2029", "\\u2029"}});
  }
  auto reply = decode(send(std::move(request)));
  if (!reply.is_object()) throw ApiError(0, "", "the API server's reply is not whole JSON");
  return reply;
}

std::string Client::send(http::Request request, const std::stop_token& stop) {
  request.headers.insert(config_.headers.begin(), config_.headers.end());
  if (request.method != "GET") request.may_send = options_.may_write;
  try {
    for (int tries = 0;; ++tries) {
      const auto identity = credentials_.current();
      auto response = attempt(request, identity, stop);
      if (response.status / 100 == 2) return std::move(response.body);
      if (response.status == 401) {
        credentials_.reject(identity);
        if (tries == 0 && credentials_.current() != identity) continue;
      }
      const bool told_to_retry =
          response.retry_after && (response.status == 429 || response.status >= 500);
      if (!told_to_retry || tries >= options_.retries ||
          !sleep_for(std::clamp(*response.retry_after, Seconds(0), Seconds(30)), stop)) {
        throw status_error(response.status, parse_json(response.body), response.body);
      }
    }
  } catch (const http::TransportError& error) {
    if (request.may_send && !request.may_send()) {
      throw ApiError(0, "", "this replica may not write, because it does not hold the Lease");
    }
    if (options_.on_reply) options_.on_reply(request.method, 0, request.body.size(), {});
    throw ApiError(0, "", std::string("cannot reach the API server at ") + error.what());
  } catch (const InputError& error) {
    throw ApiError(401, "Unauthorized", error.what());
  }
}

http::Response Client::attempt(http::Request& request, const Identity& identity,
                               const std::stop_token& stop) {
  wait_for_rate_limit(stop);
  if (!identity.token.empty()) request.headers["Authorization"] = "Bearer " + identity.token;
  auto pooled = take_connection(identity);
  const auto sent = Monotonic::now();
  http::Response response;
  try {
    response = send_until_stopped(*pooled.connection, request, stop);
  } catch (const http::TransportError&) {
    // The others probably lead to the same dead end, and each would cost a timeout.
    const std::lock_guard lock(mutex_);
    idle_.clear();
    throw;
  }
  const auto took = std::chrono::duration_cast<Duration>(Monotonic::now() - sent);
  if (options_.on_reply)
    options_.on_reply(request.method, response.status, request.body.size(), took);
  const std::lock_guard lock(mutex_);
  if (idle_.size() < max_idle_connections) idle_.push_back(std::move(pooled));
  return response;
}

Client::Pooled Client::take_connection(const Identity& identity) {
  {
    const std::lock_guard lock(mutex_);
    while (!idle_.empty()) {
      auto pooled = std::move(idle_.back());
      idle_.pop_back();
      if (pooled.certificate_pem == identity.certificate_pem) return pooled;
    }
  }
  auto endpoint = config_.endpoint;
  endpoint.certificate_pem = identity.certificate_pem;
  endpoint.key_pem = identity.key_pem;
  return {identity.certificate_pem, std::make_unique<http::Connection>(endpoint)};
}

void Client::wait_for_rate_limit(const std::stop_token& stop) {
  if (options_.requests_per_second <= 0) return;
  const auto spacing = std::chrono::duration_cast<Monotonic::duration>(
      std::chrono::duration<double>(1 / options_.requests_per_second));
  const auto now = Monotonic::now();
  std::unique_lock lock(mutex_);
  const auto slot = std::max(next_slot_, now - Seconds(1));
  next_slot_ = slot + spacing;
  lock.unlock();
  if (slot > now) sleep_for(slot - now, stop);
}

}  // namespace tensor::kube
