#include "lib/net/listen_and_dial.hpp"

#include <array>

#include <asio/write.hpp>
#include <catch2/catch_test_macros.hpp>

namespace tensor::net {
namespace {

using asio::ip::tcp;

// Asio gives a closed socket's bookkeeping to the next one that opens. If an event was queued for
// the closed socket, the new one is woken in its place, though it has nothing to read.
TEST_CASE("a new caller is kept although it is woken before its first byte") {
  asio::io_context io{1};
  tcp::acceptor acceptor(io, {asio::ip::address_v4::loopback(), 0});
  const auto call = [&] {
    tcp::socket client(io);
    client.connect(acceptor.local_endpoint());
    return client;
  };
  std::array talkers{call(), call()};
  std::array accepted{acceptor.accept(), acceptor.accept()};
  auto newcomer = call();

  std::string outcome;
  // Both talkers' events are queued together. The first to run closes the other's socket.
  for (const std::size_t own : {0U, 1U}) {
    accepted.at(own).async_wait(tcp::socket::wait_read, [&, own](std::error_code cancelled) {
      if (cancelled) return;
      accepted.at(1 - own).close();
      auto socket = acceptor.accept();
      socket.non_blocking(true);
      accept_tls(
          Socket(std::move(socket)), nullptr, [&](Socket) { outcome = "heard"; },
          [&](const std::string& failure, Socket) { outcome = failure; });
    });
  }
  for (auto& talker : talkers) asio::write(talker, asio::buffer("x", 1));
  for (auto& socket : accepted) socket.wait(tcp::socket::wait_read);
  io.poll();
  REQUIRE(accepted[0].is_open() != accepted[1].is_open());
  INFO(outcome);
  REQUIRE(outcome.empty());

  asio::write(newcomer, asio::buffer("G", 1));
  while (outcome.empty()) io.run_one();
  CHECK(outcome == "heard");
}

}  // namespace
}  // namespace tensor::net
