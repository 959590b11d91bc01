// Wire is a blocking loopback socket for tests, on which nothing waits for more than 20 s.
#pragma once

#include <algorithm>
#include <string>
#include <utility>

#include <arpa/inet.h>
#include <catch2/catch_test_macros.hpp>
#include <poll.h>
#include <unistd.h>

namespace tensor::gateway {

class Wire {
 public:
  static Wire to(int port) {
    Wire wire(socket(AF_INET, SOCK_STREAM, 0));
    auto address = loopback(port);
    REQUIRE(connect(wire.fd_, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0);
    return wire;
  }
  static Wire listening() {
    Wire wire(socket(AF_INET, SOCK_STREAM, 0));
    auto address = loopback(0);
    REQUIRE(bind(wire.fd_, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0);
    REQUIRE(listen(wire.fd_, 64) == 0);
    return wire;
  }
  Wire(Wire&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  ~Wire() { close(); }

  void close() { ::close(std::exchange(fd_, -1)); }
  void finish_sending() const { shutdown(fd_, SHUT_WR); }
  [[nodiscard]] Wire accept() const { return Wire(::accept(fd_, nullptr, nullptr)); }
  [[nodiscard]] int port() const {
    sockaddr_in address{};
    socklen_t length = sizeof address;
    getsockname(fd_, reinterpret_cast<sockaddr*>(&address), &length);
    return ntohs(address.sin_port);
  }
  [[nodiscard]] bool try_send(const std::string& bytes) const {
    return std::cmp_equal(::send(fd_, bytes.data(), bytes.size(), MSG_NOSIGNAL), bytes.size());
  }
  void send(const std::string& bytes) const { REQUIRE(try_send(bytes)); }
  // Sends zeros until the peer takes no more, or `limit` have gone.
  [[nodiscard]] std::size_t fill(std::size_t limit) const {
    const std::string chunk(1U << 16U, 0);
    std::size_t sent = 0;
    for (pollfd writable{fd_, POLLOUT, 0}; sent < limit && poll(&writable, 1, 300) == 1;) {
      sent += std::max<ssize_t>(0, ::send(fd_, chunk.data(), chunk.size(), MSG_DONTWAIT));
    }
    return sent;
  }
  // Gives fewer bytes only if the peer closed.
  [[nodiscard]] std::string read(std::size_t length) const {
    std::string bytes(length, 0);
    for (std::size_t got = 0; got < length;) {
      const auto count = recv(fd_, bytes.data() + got, length - got, 0);
      if (count < 0) FAIL("read failed with errno " << errno);
      if (count == 0) return bytes.substr(0, got);
      got += count;
    }
    return bytes;
  }
  [[nodiscard]] std::string response() const {
    std::string text;
    while (!text.ends_with("\r\n\r\n")) {
      const auto byte = read(1);
      if (byte.empty()) return text;
      text += byte;
    }
    const auto length = text.find("Content-Length: ");
    return length == std::string::npos ? text : text + read(std::stoul(text.substr(length + 16)));
  }

 private:
  explicit Wire(int fd) : fd_(fd) {
    const timeval limit{20, 0};
    for (const int way : {SO_RCVTIMEO, SO_SNDTIMEO})
      setsockopt(fd, SOL_SOCKET, way, &limit, sizeof limit);
  }
  static sockaddr_in loopback(int port) { return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}}; }
  int fd_;
};

}  // namespace tensor::gateway
