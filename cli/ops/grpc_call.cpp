#include "cli/ops/grpc_call.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <memory>

#include <asio/ip/tcp.hpp>
#include <nghttp2/nghttp2.h>

#include "lib/support/text.hpp"

namespace tensor::cli {
namespace {

constexpr std::size_t prefix_bytes = 5;  // Each message has a flag and its length before it.
constexpr std::size_t max_answer_bytes = 1U << 30U;

struct Exchange {
  std::string unsent;
  std::string answer;
  std::map<std::string, std::string> headers;
  bool ended = false;
};

Exchange& exchange_of(void* user_data) { return *static_cast<Exchange*>(user_data); }

using Http2 = std::unique_ptr<nghttp2_session, decltype(&nghttp2_session_del)>;

Http2 start_session(Exchange& exchange) {
  nghttp2_session_callbacks* callbacks = nullptr;
  nghttp2_session_callbacks_new(&callbacks);
  nghttp2_session_callbacks_set_on_data_chunk_recv_callback(
      callbacks, [](auto*, auto, auto, const std::uint8_t* bytes, std::size_t size, void* user) {
        exchange_of(user).answer.append(bytes, bytes + size);
        return 0;
      });
  nghttp2_session_callbacks_set_on_header_callback(
      callbacks, [](auto*, auto*, const std::uint8_t* name, std::size_t name_size,
                    const std::uint8_t* value, std::size_t size, auto, void* user) {
        exchange_of(user).headers[{name, name + name_size}] = {value, value + size};
        return 0;
      });
  nghttp2_session_callbacks_set_on_stream_close_callback(callbacks,
                                                         [](auto*, auto, auto, void* user) {
                                                           exchange_of(user).ended = true;
                                                           return 0;
                                                         });
  nghttp2_session* session = nullptr;
  nghttp2_session_client_new(&session, callbacks, &exchange);
  nghttp2_session_callbacks_del(callbacks);
  // With the default windows, each 64 KiB would cost a round trip.
  const nghttp2_settings_entry window{NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, max_answer_bytes};
  nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, &window, 1);
  nghttp2_session_set_local_window_size(session, NGHTTP2_FLAG_NONE, 0, max_answer_bytes);
  return {session, nghttp2_session_del};
}

void submit(nghttp2_session* session, const GrpcCall& call) {
  std::vector<std::pair<std::string, std::string>> fields{{":method", "POST"},
                                                          {":scheme", "http"},
                                                          {":path", call.method},
                                                          {":authority", call.target},
                                                          {"content-type", "application/grpc"},
                                                          {"te", "trailers"}};
  std::vector<nghttp2_nv> headers;
  headers.reserve(fields.size());
  for (auto& [name, value] : fields) {
    headers.push_back({reinterpret_cast<std::uint8_t*>(name.data()),
                       reinterpret_cast<std::uint8_t*>(value.data()), name.size(), value.size()});
  }
  const nghttp2_data_provider2 body{.read_callback = [](auto*, auto, std::uint8_t* buffer,
                                                        std::size_t room, std::uint32_t* flags,
                                                        auto*, void* user) -> nghttp2_ssize {
    auto& unsent = exchange_of(user).unsent;
    const auto count = unsent.copy(reinterpret_cast<char*>(buffer), room);
    if (unsent.erase(0, count).empty()) *flags |= NGHTTP2_DATA_FLAG_EOF;
    return static_cast<nghttp2_ssize>(count);
  }};
  nghttp2_submit_request2(session, nullptr, headers.data(), headers.size(), &body, nullptr);
}

void open_tunnel(asio::ip::tcp::iostream& stream, const GrpcCall& call) {
  stream.expires_after(call.timeout);
  stream.connect("127.0.0.1", std::to_string(call.gateway_port));
  stream << "CONNECT " << call.target << " HTTP/1.0\r\n\r\n" << std::flush;
  std::string first;
  std::getline(stream, first);
  std::string line;
  while (std::getline(stream, line) && line != "\r") continue;
  if (first.starts_with("HTTP/1.1 200")) return;
  if (!std::getline(stream, line)) line = "the gateway did not answer";
  throw std::runtime_error(line);
}

}  // namespace

std::string call_task(const GrpcCall& call) {
  asio::ip::tcp::iostream stream;
  open_tunnel(stream, call);
  Exchange exchange{std::string(prefix_bytes, 0) + call.request};
  for (std::size_t at = 1; at < prefix_bytes; ++at) {
    exchange.unsent[at] = static_cast<char>(call.request.size() >> (8 * (prefix_bytes - 1 - at)));
  }
  const auto session = start_session(exchange);
  submit(session.get(), call);
  while (!exchange.ended) {
    stream.expires_after(call.timeout);
    const std::uint8_t* bytes = nullptr;
    for (nghttp2_ssize size = 0; (size = nghttp2_session_mem_send2(session.get(), &bytes)) > 0;) {
      stream.write(reinterpret_cast<const char*>(bytes), size).flush();
    }
    std::array<char, 4096> buffer{};
    if (stream.peek() == std::char_traits<char>::eof()) {
      throw std::runtime_error("the connection ended early: " + stream.error().message());
    }
    const auto count = stream.readsome(buffer.data(), buffer.size());
    if (nghttp2_session_mem_recv2(session.get(), reinterpret_cast<std::uint8_t*>(buffer.data()),
                                  count) < 0) {
      throw std::runtime_error("the answer is not gRPC");
    }
    if (exchange.answer.size() > max_answer_bytes)
      throw std::runtime_error("the answer is over 1 GiB");
  }
  const auto& status = exchange.headers["grpc-status"];
  if (status == "0" && exchange.answer.size() >= prefix_bytes) {
    return std::move(exchange.answer.erase(0, prefix_bytes));
  }
  if (status == "12") {
    throw std::runtime_error("its worker is too old for this; restart the job to update it");
  }
  const auto& message = exchange.headers["grpc-message"];
  throw std::runtime_error(message.empty() ? "the call was cut short" : head(message, 500));
}

}  // namespace tensor::cli
