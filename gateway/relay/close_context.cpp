#include "gateway/relay/close_context.hpp"

#include <limits>
#include <string_view>
#include <utility>

namespace tensor::gateway {
namespace {

// Every length here fits in one byte.
char length_of(std::string_view bytes) { return static_cast<char>(bytes.size()); }

std::string frame(char type, char flags, char stream, const std::string& payload) {
  return std::string{0, 0, length_of(payload), type, flags, 0, 0, 0, stream} + payload;
}

std::string fixed64_field(unsigned number, std::uint64_t value) {
  std::string bytes{static_cast<char>(number << 3U | 1U)};
  for (int byte = 0; byte < 8; ++byte, value >>= 8U) bytes += static_cast<char>(value);
  return bytes;
}

}  // namespace

std::string close_context_call(std::uint64_t context_id) {
  std::string headers;
  for (const auto& [name, value] : {std::pair<std::string, std::string>{":method", "POST"},
                                    {":scheme", "http"},
                                    {":path", "/tensorflow.eager.EagerService/CloseContext"},
                                    {":authority", "task"},
                                    {"content-type", "application/grpc"},
                                    {"te", "trailers"}}) {
    headers += std::string{0, length_of(name)} + name + length_of(value) + value;
  }
  // A task ignores the call unless its view of the context is no newer than the one named.
  const auto request =
      fixed64_field(1, context_id) + fixed64_field(2, std::numeric_limits<std::uint64_t>::max());
  constexpr char data_frame = 0, headers_frame = 1, settings_frame = 4;
  constexpr char end_stream = 1, end_headers = 4;
  return "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(settings_frame, 0, 0, "") +
         frame(headers_frame, end_headers, 1, headers) +
         frame(data_frame, end_stream, 1, std::string{0, 0, 0, 0, length_of(request)} + request);
}

}  // namespace tensor::gateway
