// Runs the real gateway on loopback, for tests without Kubernetes. It reads a membership.json from
// each line of its standard input. It prints its two ports. An argument chooses the first.

#include <iostream>
#include <thread>

#include "gateway/gateway.hpp"

int main(int argc, char** argv) {
  tensor::gateway::Gateway gateway({
      .pod_ip = "127.0.0.1",
      .listen_address = "127.0.0.1",
      .port = static_cast<std::uint16_t>(argc > 1 ? std::stoi(argv[1]) : 0),
      .metrics_port = 0,
      .warm_up = {},
  });
  std::cout << gateway.port() << ' ' << gateway.metrics_port() << '\n' << std::flush;
  const std::jthread loop([&] { gateway.run(); });
  for (std::string line; std::getline(std::cin, line);) {
    gateway.set_membership(tensor::topology::parse_membership(line).value());
  }
  gateway.stop();
}
