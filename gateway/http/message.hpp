// Parses HTTP/1 requests strictly, within fixed limits, and encodes responses, for HttpConnection.
// These are pure functions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "lib/http/server.hpp"

namespace tensor::gateway {

inline constexpr std::size_t max_head_bytes = std::size_t{8} * 1024;
inline constexpr std::size_t max_body_bytes = std::size_t{256} * 1024;

struct Request {
  std::string method;
  std::string target;                          // The path, or CONNECT's HOST:PORT.
  std::map<std::string, std::string> query;    // Not decoded, as all values are numbers.
  std::map<std::string, std::string> headers;  // The names are in lower case.
  std::string body;
  bool keep_alive = true;

  [[nodiscard]] std::string header(const std::string& name) const;
};

using Response = http::Reply;

[[nodiscard]] inline Response json_response(std::string body) {
  return {200, std::move(body), "application/json"};
}

struct Incomplete {};
struct Parsed {
  Request request;
  std::size_t length = 0;
};

// Reads one request from the start of `input`. A Response is the error to send instead.
[[nodiscard]] std::variant<Incomplete, Parsed, Response> parse_request(std::string_view input);
[[nodiscard]] std::string serialize(const Response& response, bool keep_alive);

[[nodiscard]] std::optional<std::uint64_t> parse_number(std::string_view text);

}  // namespace tensor::gateway
