// Client sends REST requests to the API server, like client-go's RESTClient, with credentials,
// retries and a rate limit. It has no cache, and is thread-safe. Failures throw ApiError.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <vector>

#include "lib/kube/credentials.hpp"
#include "lib/kube/error.hpp"
#include "lib/support/json_fwd.hpp"

namespace tensor::kube {

struct ClientOptions {
  double requests_per_second = 0;  // 0 means no limit. A second's worth may go at once.
  Duration timeout = Seconds(15);
  int retries = 10;  // Only replies that carry Retry-After are retried.
  // This is called just before each write goes out. False fails the write.
  std::function<bool()> may_write;
  // This is told, as each request ends, its method, its status or 0, the bytes sent, and how long
  // the reply took.
  std::function<void(const std::string&, int, std::size_t, Duration)> on_reply;
};

struct Removal {
  std::optional<Seconds> grace;
  // If set, an object that has changed since this version is spared, with a conflict.
  std::optional<std::uint64_t> version;
};

// Paths must be encoded already, as Resource encodes them.
class Client {
 public:
  explicit Client(Config config, ClientOptions options = {});

  Json get(const std::string& path);
  // Returns null where there is no such object.
  Json find(const std::string& path);
  Json create(const std::string& collection, const Json& object, bool dry_run = false);
  Json replace(const std::string& path, const Json& object);
  Json merge_patch(const std::string& path, const Json& patch);
  // Makes a server-side apply, which takes over any conflicting fields.
  Json apply(const std::string& path, const Json& object, const std::string& manager);
  // Deletes only the object with this UID. Returns it if it lingers, and null if it is gone.
  Json remove(const std::string& path, const std::string& uid, const Removal& how = {});

  // Sends what is not JSON, or is streamed. A stop request ends the exchange.
  std::string send(http::Request request, const std::stop_token& stop = {});

  [[nodiscard]] const Config& config() const { return config_; }

 private:
  struct Pooled {
    std::string certificate_pem;
    std::unique_ptr<http::Connection> connection;
  };

  Json exchange(const char* method, const std::string& path, const Json& body,
                const char* content_type = "application/json");
  http::Response attempt(http::Request& request, const Identity& identity,
                         const std::stop_token& stop);
  Pooled take_connection(const Identity& identity);
  void wait_for_rate_limit(const std::stop_token& stop);

  Config config_;
  ClientOptions options_;
  Credentials credentials_;
  std::mutex mutex_;
  std::vector<Pooled> idle_;
  Monotonic::time_point next_slot_;
};

// Returns the error that a Status object describes.
[[nodiscard]] ApiError status_error(int code, const Json& status, const std::string& fallback = "");

}  // namespace tensor::kube
