// The `disconnect` command has the gateway end one client's work, and tell that client so.

#include "cli/cluster/gateway_link.hpp"
#include "cli/output.hpp"
#include "lib/http/connection.hpp"
#include "lib/support/input_error.hpp"
#include "lib/support/text.hpp"

namespace tensor::cli {

void disconnect(const Options& options) {
  Session session(options);
  const GatewayLink link(options, session, api::parse_cluster(session.fetch()));
  http::Connection gateway({.url = {.host = "127.0.0.1", .port = link.port()}});
  const auto reply = gateway.send({.method = "DELETE",
                                   .target = "/v1/activity/" + percent_encode(options.client),
                                   .timeout = options.request_timeout});
  if (reply.status == 404) {
    throw InputError(session.key.name + " has no client or run " + options.client +
                     " that is connected; `kubectl tensor status` lists them");
  }
  if (reply.status != 200)
    throw InputError("the gateway refused: " + std::string(trim(reply.body)));
  say(options.client + " is disconnected");
}

}  // namespace tensor::cli
