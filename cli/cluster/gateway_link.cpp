#include "cli/cluster/gateway_link.hpp"

#include <array>

#include <asio/ip/tcp.hpp>

#include "lib/net/grpc_call.hpp"
#include "lib/support/input_error.hpp"

namespace tensor::cli {
namespace {

void open_tunnel(asio::ip::tcp::iostream& stream, int port, const std::string& endpoint) {
  stream.connect("127.0.0.1", std::to_string(port));
  stream << "CONNECT " << endpoint << " HTTP/1.0\r\n\r\n" << std::flush;
  std::string status_line;
  std::getline(stream, status_line);
  std::string line;
  while (std::getline(stream, line) && line != "\r") continue;
  if (status_line.starts_with("HTTP/1.1 200")) return;
  throw std::runtime_error(std::getline(stream, line) ? line : "the gateway did not answer");
}

}  // namespace

GatewayLink::GatewayLink(const Options& options, Session& session, const api::Cluster& cluster) {
  if (!cluster.runs_gateway()) {
    throw InputError(session.key.name + " has no gateway; see spec.gateway.enabled");
  }
  const auto gateway = session.gateway_pod();
  if (!gateway || !gateway->ready) throw InputError("the gateway's pod is not ready");
  const auto identity = cluster.spec.tls.enabled
                            ? std::optional(read_identity(session, cluster, options.tls_folder))
                            : std::nullopt;
  auto& kubectl = kubectl_.emplace(options, *gateway, 0);
  for (const auto deadline = Monotonic::now() + options.request_timeout; !kubectl.port;) {
    if (!kubectl.follow(Duration(200))) throw InputError(kubectl.last_error);
    if (Monotonic::now() > deadline) throw InputError("kubectl port-forward did not start in time");
  }
  port_ = kubectl.port.value_or(0);
  if (!identity) return;
  auto& front = front_.emplace(0);
  front.set_identity(*identity);
  front.set_target(std::exchange(port_, front.port()));
}

std::string GatewayLink::call_task(const std::string& endpoint, const std::string& method,
                                   const std::string& request, Duration timeout) const {
  asio::ip::tcp::iostream stream;
  stream.expires_after(timeout);
  open_tunnel(stream, port_, endpoint);
  net::GrpcCall call(endpoint, method, request);
  for (std::array<char, 4096> buffer{}; !call.ended();) {
    stream.expires_after(timeout);
    stream << call.take_output() << std::flush;
    if (stream.peek() == std::char_traits<char>::eof()) {
      throw std::runtime_error("the connection ended early: " + stream.error().message());
    }
    call.receive({buffer.data(), buffer.data() + stream.readsome(buffer.data(), buffer.size())});
  }
  return call.take_response();
}

}  // namespace tensor::cli
