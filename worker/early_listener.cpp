#include "worker/early_listener.hpp"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include "domain/topology/names.hpp"

namespace tensor::worker {
namespace {

int listener = -1;

void listen_early(int argc, char** /*argv*/, char** /*environment*/) {
  if (argc > 1) return;
  const int on = 1;
  const int off = 0;
  const sockaddr_in6 any{.sin6_family = AF_INET6, .sin6_port = htons(topology::metrics_port)};
  listener = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
  setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  setsockopt(listener, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
  if (bind(listener, reinterpret_cast<const sockaddr*>(&any), sizeof any) == 0 &&
      listen(listener, SOMAXCONN) == 0) {
    return;
  }
  close(listener);
  listener = -1;
}

[[gnu::section(".preinit_array"), gnu::used]] const auto before_every_library = listen_early;

}  // namespace

int early_listener() { return listener; }

}  // namespace tensor::worker
