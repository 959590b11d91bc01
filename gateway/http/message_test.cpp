#include "gateway/http/message.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

namespace tensor::gateway {
namespace {

TEST_CASE("a request is read once it is whole, however it arrives") {
  const std::string text = "PUT /a?x=1&y HTTP/1.1\r\ncontent-LENGTH:  2 \r\n\r\nhi";
  for (std::size_t length = 0; length < text.size(); ++length) {
    CHECK(std::holds_alternative<Incomplete>(parse_request(text.substr(0, length))));
  }
  const auto [request, length] = std::get<Parsed>(parse_request(text + "next"));
  CHECK(length == text.size());
  CHECK(request.target == "/a");
  CHECK(request.query == std::map<std::string, std::string>{{"x", "1"}, {"y", ""}});
  CHECK(request.body == "hi");
  CHECK(request.keep_alive);
  CHECK_FALSE(std::get<Parsed>(parse_request("CONNECT a:1 HTTP/1.0\n\n")).request.keep_alive);
}

TEST_CASE("a bad request is refused") {
  const auto [text, status] = GENERATE(table<std::string, int>({
      {"PRI * HTTP/2.0\r\n\r\n", 400},
      {"GET\r\n\r\n", 400},
      {"\r\n\r\n", 400},
      {"GET /\x01 HTTP/1.1\r\n\r\n", 400},
      {"GET / HTTP/1.1\r\nno colon\r\n\r\n", 400},
      {"PUT / HTTP/1.1\r\nContent-Length: -1\r\n\r\n", 400},
      {"PUT / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n", 400},
      {"PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n", 411},
      {"PUT / HTTP/1.1\r\nContent-Length: 262145\r\n\r\n", 413},
      {"GET / HTTP/1.1\r\nA: " + std::string(max_head_bytes, 'a') + "\r\n\r\n", 431},
  }));
  CHECK(std::get<Response>(parse_request(text)).status == status);
}

}  // namespace
}  // namespace tensor::gateway
