#include "gateway/http/connection.hpp"

#include <array>
#include <utility>

namespace tensor::gateway {

void HttpConnection::serve(Socket socket, const std::shared_ptr<HttpServer>& server,
                           const std::optional<Request>& implied) {
  if (auto& connections = server->connections; connections.size() >= HttpServer::max_connections) {
    const auto quietest = connections.front()->shared_from_this();
    connections.splice(connections.end(), connections, connections.begin());
    quietest->drop();
  }
  const auto connection = std::make_shared<HttpConnection>(std::move(socket), server);
  if (!implied) return connection->await_request();
  connection->speaks_http_ = false;
  server->handle(connection, *implied);
}

HttpConnection::HttpConnection(Socket socket, std::shared_ptr<HttpServer> server)
    : socket_(std::move(socket)),
      timer_(socket_.tcp.get_executor()),
      server_(std::move(server)),
      place_(server_->connections.insert(server_->connections.end(), this)) {}

HttpConnection::~HttpConnection() { server_->connections.erase(place_); }

void HttpConnection::respond(const Response& response) {
  stop_waiting();
  if (!speaks_http_) return linger_close(std::move(socket_));
  after(server_->request_timeout, [this] { drop(); });
  send(std::make_shared<std::string>(serialize(response, keep_alive_)), 0);
}

void HttpConnection::send(const std::shared_ptr<const std::string>& bytes, std::size_t sent) {
  socket_.when(Until::Writable, [this, self = shared_from_this(), bytes, sent]() mutable {
    std::error_code error;
    sent += socket_.write_some(std::string_view(*bytes).substr(sent), error);
    if (sent < bytes->size() && (!error || error == asio::error::would_block)) {
      return send(bytes, sent);
    }
    if (error) return drop();
    stop_waiting();
    if (keep_alive_) return await_request();
    linger_close(std::move(socket_));
  });
}

HttpConnection::Raw HttpConnection::hand_over() {
  stop_waiting();
  return {std::move(socket_), std::move(input_)};
}

void HttpConnection::on_hangup(std::function<void()> callback) {
  on_hangup_ = std::move(callback);
  when_readable(&HttpConnection::watch);
}

void HttpConnection::after(std::chrono::milliseconds delay, const std::function<void()>& callback) {
  net::call_after(timer_, delay, [self = shared_from_this(), epoch = epoch_, callback] {
    if (epoch == self->epoch_) callback();
  });
}

void HttpConnection::stop_waiting() {
  ++epoch_;
  on_hangup_ = nullptr;
  timer_.cancel();
  if (socket_.tcp.is_open()) socket_.tcp.cancel();
}

void HttpConnection::await_request() {
  keep_alive_ = false;
  after(server_->request_timeout, [this] {
    if (!input_.empty()) return respond({408, "the request took too long to arrive\n"});
    linger_close(hand_over().socket);
  });
  read_request();
}

void HttpConnection::read_request() {
  auto outcome = parse_request(input_);
  if (std::holds_alternative<Incomplete>(outcome)) {
    if (!read_more()) return drop();
    outcome = parse_request(input_);
  }
  if (const auto* error = std::get_if<Response>(&outcome)) return respond(*error);
  const auto* parsed = std::get_if<Parsed>(&outcome);
  if (parsed == nullptr) return when_readable(&HttpConnection::read_request);

  stop_waiting();
  input_.erase(0, parsed->length);
  input_.shrink_to_fit();
  keep_alive_ = parsed->request.keep_alive && parsed->request.method != "CONNECT";
  server_->connections.splice(server_->connections.end(), server_->connections, place_);
  server_->handle(shared_from_this(), parsed->request);
}

void HttpConnection::watch() {
  if (!read_more() || input_.size() > max_body_bytes) return drop();
  when_readable(&HttpConnection::watch);
}

void HttpConnection::when_readable(void (HttpConnection::*next)()) {
  socket_.when(Until::Readable, [self = shared_from_this(), epoch = epoch_, next] {
    if (epoch == self->epoch_) (*self.*next)();
  });
}

bool HttpConnection::read_more() {
  std::array<char, max_head_bytes> buffer;
  std::error_code error;
  input_.append(buffer.data(), socket_.read_some(buffer, error));
  return !error || error == asio::error::would_block;
}

void HttpConnection::drop() {
  const auto callback = std::exchange(on_hangup_, nullptr);
  stop_waiting();
  socket_.tcp.close();
  if (callback) callback();
  if (const auto lost = std::exchange(on_lost_, nullptr)) lost();
}

}  // namespace tensor::gateway
