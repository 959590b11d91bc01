#include "lib/http/server.hpp"

#include <stdexcept>
#include <thread>

#include <httplib.h>

namespace tensor::http {

const char* reason_phrase(int status) { return httplib::status_message(status); }

struct Server::State {
  struct : httplib::Server {
    void adopt(int socket) { svr_sock_ = socket; }
  } server;
  std::thread thread;

  int bind(const std::string& address, int port) {
    if (port == 0) return server.bind_to_any_port(address);
    return server.bind_to_port(address, port) ? port : -1;
  }

  void serve() {
    thread = std::thread([this] { server.listen_after_bind(); });
    server.wait_until_ready();
  }
};

Server::Server() : state_(std::make_unique<State>()) {
  auto& server = state_->server;
  server.new_task_queue = [] { return new httplib::ThreadPool(2, 32); };
  server.set_keep_alive_max_count(1);
  server.set_keep_alive_timeout(2);
  server.set_payload_max_length(1024);
  server.set_tcp_nodelay(true);
  // The default, SO_REUSEPORT, would let a second process share the port unnoticed.
  server.set_socket_options([](socket_t socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  });
}

Server::~Server() {
  if (!state_->thread.joinable()) return;
  state_->server.stop();
  state_->thread.join();
}

void Server::get(const std::string& path, std::function<Reply()> handler) {
  state_->server.Get(
      path, [handler = std::move(handler)](const httplib::Request&, httplib::Response& response) {
        auto reply = handler();
        response.status = reply.status;
        response.set_content(std::move(reply.body), reply.content_type);
      });
}

int Server::start(int port, const std::string& address) {
  int bound = state_->bind(address.empty() ? "::" : address, port);
  if (bound < 0 && address.empty()) {  // This host may have no IPv6.
    state_->server.stop();             // Forgets the failure.
    bound = state_->bind("0.0.0.0", port);
  }
  if (bound < 0) {
    throw std::runtime_error("cannot listen on port " + std::to_string(port) + ": " +
                             std::generic_category().message(errno));
  }
  state_->serve();
  return bound;
}

void Server::start_on(int socket) {
  state_->server.adopt(socket);
  state_->serve();
}

}  // namespace tensor::http
