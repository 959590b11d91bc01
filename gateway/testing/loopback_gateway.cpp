// Runs the real gateway on loopback, for tests without Kubernetes:
//   loopback-gateway [PORT [CERTIFICATE_FOLDER]]
// It prints its client port and its metrics port. Then it reads a membership.json from each line
// of its standard input, and prints "taken".

#include <iostream>
#include <thread>

#include "gateway/gateway.hpp"

int main(int argc, char** argv) {
  tensor::gateway::Gateway gateway({
      .pod_ip = "127.0.0.1",
      .listen_address = "127.0.0.1",
      .tls_folder = argc > 2 ? argv[2] : "",
      .tls_secret = "ml/demo-tls",
      .port = static_cast<std::uint16_t>(argc > 1 ? std::stoi(argv[1]) : 0),
      .metrics_port = 0,
      .warm_up = {},
  });
  std::cout << gateway.port() << ' ' << gateway.metrics_port() << '\n' << std::flush;
  const std::jthread loop([&] { gateway.run(); });
  for (std::string line; std::getline(std::cin, line);) {
    gateway.set_membership(tensor::topology::parse_membership(line).value());
    std::cout << "taken\n" << std::flush;
  }
  gateway.stop();
}
