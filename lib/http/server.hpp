// Server answers health checks and /metrics for the operator and the worker. Handlers run on its
// own threads, so they must be thread-safe. It closes each connection after one reply.
#pragma once

#include <functional>
#include <memory>
#include <string>

namespace tensor::http {

struct Reply {
  int status = 200;
  std::string body;
  std::string content_type = "text/plain; charset=utf-8";
};

[[nodiscard]] const char* reason_phrase(int status);

inline constexpr const char* prometheus_text = "text/plain; version=0.0.4; charset=utf-8";

class Server {
 public:
  Server();
  ~Server();

  void get(const std::string& path, std::function<Reply()> handler);

  // Serves in the background, and returns the port, which 0 leaves to the system. An empty
  // address means every IPv4 and IPv6 address. Throws if it cannot listen.
  int start(int port, const std::string& address = "");
  // Does the same on a socket that is listening already, and takes it over.
  void start_on(int socket);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tensor::http
