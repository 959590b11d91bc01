// Connection is a blocking HTTP and HTTPS client over cpp-httplib, for the Kubernetes client and
// for scrapes. It serves one request at a time; only interrupt() may come from another thread.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "lib/support/clock.hpp"

namespace tensor::http {

struct Url {
  bool tls = false;
  std::string user_info;  // This has the form user:password.
  std::string host;       // An IPv6 address has no brackets here.
  int port = 0;
  std::string path;  // This has no trailing slash.
  bool operator==(const Url&) const = default;
};

// Reads http and https URLs.
[[nodiscard]] std::optional<Url> parse_url(std::string_view text);

struct Endpoint {
  Url url;
  std::string ca_pem;  // If empty, the system's roots are trusted.
  std::string certificate_pem;
  std::string key_pem;
  std::string server_name;
  bool any_name = false;  // A certificate from the CA will do, whatever host it names.
  bool insecure = false;
  std::optional<Url> proxy;
};

struct Request {
  std::string method = "GET";
  std::string target;  // This is the path and query, already encoded.
  std::map<std::string, std::string> headers;
  std::string body;
  Duration timeout = Seconds(30);  // This covers the whole exchange.
  std::size_t max_body_bytes = 256U << 20U;
  // If set, this takes a successful response's body piece by piece. False ends the exchange.
  std::function<bool(std::string_view)> receive;
  // If set, this is called once connected, just before sending. False sends nothing.
  std::function<bool()> may_send;
};

struct Response {
  int status = 0;
  std::string body;
  std::optional<Seconds> retry_after;
};

// Thrown when no whole response came. The server may or may not have acted.
struct TransportError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Connects on demand, and keeps the connection alive between requests.
class Connection {
 public:
  explicit Connection(const Endpoint& endpoint);
  ~Connection();

  Response send(const Request& request);
  // Ends the exchange in progress, from another thread. Does nothing if there is none yet.
  void interrupt();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tensor::http
