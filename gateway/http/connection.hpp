// HttpConnection reads requests from one accepted socket, and can hand the socket over to a tunnel,
// which no HTTP library that we have allows. Only the gateway's event loop may use it.
#pragma once

#include <chrono>
#include <functional>
#include <list>
#include <memory>
#include <string>

#include "gateway/http/message.hpp"
#include "lib/net/listen_and_dial.hpp"

namespace tensor::gateway {

using net::Socket;
using net::Until;

class HttpConnection;
using HttpConnectionPtr = std::shared_ptr<HttpConnection>;

// Holds what the connections of one listening port share.
struct HttpServer {
  // Past this many connections, the one that has been quiet for longest is dropped.
  static constexpr std::size_t max_connections = 8192;

  std::function<void(const HttpConnectionPtr&, const Request&)> handle;
  std::chrono::milliseconds request_timeout = std::chrono::seconds(10);
  std::list<HttpConnection*> connections;
};

// The server's handler must end each request with `respond` or `hand_over`.
class HttpConnection : public std::enable_shared_from_this<HttpConnection> {
 public:
  struct Raw {
    Socket socket;
    std::string early_bytes;  // Bytes that arrived behind the request.
  };

  // Serves a new connection. Give `implied` for a caller that speaks no HTTP: it is taken to have
  // sent that request, and is closed in place of any response.
  static void serve(Socket socket, const std::shared_ptr<HttpServer>& server,
                    const std::optional<Request>& implied = std::nullopt);
  HttpConnection(Socket socket, std::shared_ptr<HttpServer> server);
  HttpConnection(const HttpConnection&) = delete;
  HttpConnection& operator=(const HttpConnection&) = delete;
  ~HttpConnection();

  void respond(const Response& response);
  // Gives up the socket, which then speaks HTTP no more.
  [[nodiscard]] Raw hand_over();
  // These set callbacks for a waiting request. They last until it ends, or until `stop_waiting`.
  void on_hangup(std::function<void()> callback);
  void after(std::chrono::milliseconds delay, const std::function<void()>& callback);
  void stop_waiting();
  // Sets a callback for a broken connection. Unlike `on_hangup`, it lasts from one request to the
  // next. It is not called when we close the connection for being idle.
  void on_lost(std::function<void()> callback) { on_lost_ = std::move(callback); }

  [[nodiscard]] std::string peer_ip() const { return socket_.peer_ip(); }
  [[nodiscard]] bool speaks_http() const { return speaks_http_; }

 private:
  void send(const std::shared_ptr<const std::string>& bytes, std::size_t sent);
  void await_request();
  void read_request();
  void watch();
  void when_readable(void (HttpConnection::*next)());
  bool read_more();
  void drop();

  Socket socket_;
  asio::steady_timer timer_;
  std::shared_ptr<HttpServer> server_;
  std::list<HttpConnection*>::iterator place_;
  std::string input_;
  std::function<void()> on_hangup_;
  std::function<void()> on_lost_;
  bool keep_alive_ = false;
  bool speaks_http_ = true;
  // Handlers from an earlier epoch do nothing. Asio cannot cancel one that is already queued.
  std::uint64_t epoch_ = 0;
};

}  // namespace tensor::gateway
