#include "lib/net/grpc_call.hpp"

#include <stdexcept>
#include <vector>

#include <nghttp2/nghttp2.h>

#include "lib/support/text.hpp"

namespace tensor::net {
namespace {

constexpr std::size_t prefix_bytes = 5;  // Each message has a flag and its length before it.
constexpr std::size_t max_response_bytes = 1U << 30U;

GrpcCall& call_of(void* user_data) { return *static_cast<GrpcCall*>(user_data); }

}  // namespace

GrpcCall::GrpcCall(const std::string& authority, const std::string& method,
                   const std::string& request)
    : unsent_(std::string(prefix_bytes, 0) + request) {
  for (std::size_t at = 1; at < prefix_bytes; ++at) {
    unsent_[at] = static_cast<char>(request.size() >> (8 * (prefix_bytes - 1 - at)));
  }
  start_session();
  std::vector<std::pair<std::string, std::string>> fields{{":method", "POST"},
                                                          {":scheme", "http"},
                                                          {":path", method},
                                                          {":authority", authority},
                                                          {"content-type", "application/grpc"},
                                                          {"te", "trailers"}};
  std::vector<nghttp2_nv> headers;
  headers.reserve(fields.size());
  for (auto& [name, value] : fields) {
    headers.push_back({reinterpret_cast<std::uint8_t*>(name.data()),
                       reinterpret_cast<std::uint8_t*>(value.data()), name.size(), value.size()});
  }
  const auto read = [](auto*, auto, std::uint8_t* buffer, std::size_t room, std::uint32_t* flags,
                       auto*, void* user) -> nghttp2_ssize {
    auto& unsent = call_of(user).unsent_;
    const auto count = unsent.copy(reinterpret_cast<char*>(buffer), room);
    if (unsent.erase(0, count).empty()) *flags |= NGHTTP2_DATA_FLAG_EOF;
    return static_cast<nghttp2_ssize>(count);
  };
  const nghttp2_data_provider2 body{.read_callback = read};
  nghttp2_submit_request2(session_.get(), nullptr, headers.data(), headers.size(), &body, nullptr);
}

void GrpcCall::start_session() {
  nghttp2_session_callbacks* callbacks = nullptr;
  nghttp2_session_callbacks_new(&callbacks);
  nghttp2_session_callbacks_set_on_data_chunk_recv_callback(
      callbacks, [](auto*, auto, auto, const std::uint8_t* bytes, std::size_t size, void* user) {
        call_of(user).response_.append(bytes, bytes + size);
        return 0;
      });
  nghttp2_session_callbacks_set_on_header_callback(
      callbacks, [](auto*, auto*, const std::uint8_t* name, std::size_t name_size,
                    const std::uint8_t* value, std::size_t size, auto, void* user) {
        call_of(user).headers_[{name, name + name_size}] = {value, value + size};
        return 0;
      });
  const auto on_close = [](auto*, auto, auto, void* user) {
    call_of(user).ended_ = true;
    return 0;
  };
  nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
  nghttp2_session* session = nullptr;
  nghttp2_session_client_new(&session, callbacks, this);
  session_.reset(session, nghttp2_session_del);
  nghttp2_session_callbacks_del(callbacks);
  // With the default flow-control windows, each 64 KiB would cost a round trip.
  const nghttp2_settings_entry window{NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, max_response_bytes};
  nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, &window, 1);
  nghttp2_session_set_local_window_size(session, NGHTTP2_FLAG_NONE, 0, max_response_bytes);
}

std::string GrpcCall::take_output() {
  std::string output;
  const std::uint8_t* bytes = nullptr;
  for (nghttp2_ssize size = 0; (size = nghttp2_session_mem_send2(session_.get(), &bytes)) > 0;) {
    output.append(bytes, bytes + size);
  }
  return output;
}

void GrpcCall::receive(std::string_view bytes) {
  const auto* data = reinterpret_cast<const std::uint8_t*>(bytes.data());
  if (nghttp2_session_mem_recv2(session_.get(), data, bytes.size()) < 0) {
    throw std::runtime_error("the answer is not gRPC");
  }
  if (response_.size() > max_response_bytes) throw std::runtime_error("the answer is over 1 GiB");
}

std::string GrpcCall::take_response() {
  const auto& status = headers_["grpc-status"];
  if (status == "0" && response_.size() >= prefix_bytes) {
    return std::move(response_.erase(0, prefix_bytes));
  }
  if (status == "12") throw std::runtime_error("its worker is too old for this; restart the job");
  const auto& message = headers_["grpc-message"];
  if (!message.empty()) throw std::runtime_error(head(message, 500));
  throw std::runtime_error(status.empty() ? "the call was cut short"
                                          : "the call ended with gRPC status " + head(status, 8));
}

}  // namespace tensor::net
