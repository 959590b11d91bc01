#include "gateway/http/message.hpp"

#include <algorithm>
#include <charconv>

#include "lib/support/text.hpp"

namespace tensor::gateway {
namespace {

// Removes and returns what precedes the first `separator`, or everything if there is none.
std::string_view take_until(std::string_view& text, std::string_view separator) {
  const auto at = text.find(separator);
  const auto taken = text.substr(0, at);
  text.remove_prefix(at == std::string_view::npos ? text.size() : at + separator.size());
  return taken;
}

std::string_view take_line(std::string_view& text) {
  auto line = take_until(text, "\n");
  if (line.ends_with('\r')) line.remove_suffix(1);
  return line;
}

bool is_word(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](char c) { return c > ' ' && c < 127; });
}

std::optional<std::size_t> head_length(std::string_view input) {
  input = input.substr(0, max_head_bytes);
  const auto end = std::min(input.find("\n\r\n"), input.find("\n\n"));
  if (end == std::string_view::npos) return std::nullopt;
  return input.find('\n', end + 1) + 1;
}

}  // namespace

std::string Request::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::variant<Incomplete, Parsed, Response> parse_request(std::string_view input) {
  // Refuses a TLS handshake at once. It has no blank line, so its sender would otherwise time out.
  if (input.starts_with('\x16')) return Response{400, "this cluster is not encrypted\n"};
  const auto length = head_length(input);
  if (!length) {
    if (input.size() < max_head_bytes) return Incomplete{};
    return Response{431,
                    "the request's head is over " + std::to_string(max_head_bytes) + " bytes\n"};
  }
  auto head = input.substr(0, *length);
  auto first_line = take_line(head);
  Request request;
  request.method = take_until(first_line, " ");
  auto target = take_until(first_line, " ");
  if (!is_word(request.method) || !is_word(target) ||
      (first_line != "HTTP/1.0" && first_line != "HTTP/1.1")) {
    return Response{400, "expected METHOD TARGET HTTP/1.1; gRPC reaches tasks through CONNECT\n"};
  }
  request.target = take_until(target, "?");
  while (!target.empty()) {
    auto value = take_until(target, "&");
    const auto name = take_until(value, "=");
    request.query.emplace(name, value);
  }
  for (auto line = take_line(head); !line.empty(); line = take_line(head)) {
    const bool has_colon = line.find(':') != std::string_view::npos;
    const auto name = take_until(line, ":");
    if (!has_colon || !is_word(name)) return Response{400, "expected a header as NAME: VALUE\n"};
    auto& value = request.headers[lower_case(name)];
    value += (value.empty() ? "" : ", ") + std::string(trim(line));
  }
  request.keep_alive =
      first_line == "HTTP/1.1" && lower_case(request.header("connection")) != "close";

  if (request.headers.contains("transfer-encoding")) {
    return Response{411, "send Content-Length in place of Transfer-Encoding\n"};
  }
  const auto body_length = request.headers.contains("content-length")
                               ? parse_number(request.header("content-length"))
                               : 0;
  if (!body_length) return Response{400, "Content-Length is not a number\n"};
  if (*body_length > max_body_bytes) {
    return Response{413,
                    "the request's body is over " + std::to_string(max_body_bytes) + " bytes\n"};
  }
  if (input.size() < *length + *body_length) return Incomplete{};
  request.body = input.substr(*length, *body_length);
  return Parsed{std::move(request), *length + *body_length};
}

std::string serialize(const Response& response, bool keep_alive) {
  return "HTTP/1.1 " + std::to_string(response.status) + " " +
         http::reason_phrase(response.status) + "\r\nContent-Type: " + response.content_type +
         "\r\nContent-Length: " + std::to_string(response.body.size()) +
         "\r\nX-Content-Type-Options: nosniff\r\nCache-Control: no-store\r\n" +
         (keep_alive ? "" : "Connection: close\r\n") + "\r\n" + response.body;
}

std::optional<std::uint64_t> parse_number(std::string_view text) {
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc{} || end != text.end()) return std::nullopt;
  return number;
}

}  // namespace tensor::gateway
