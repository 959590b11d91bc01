#include "cli/cluster/gateway_link.hpp"

#include "lib/support/input_error.hpp"

namespace tensor::cli {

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
    if (!kubectl.follow(Duration(200))) throw InputError(kubectl.complaint);
    if (Monotonic::now() > deadline) throw InputError("kubectl port-forward did not start in time");
  }
  port_ = kubectl.port.value_or(0);
  if (!identity) return;
  auto& front = front_.emplace(0);
  front.set_identity(*identity);
  front.set_target(std::exchange(port_, front.port()));
}

}  // namespace tensor::cli
