#include "gateway/relay/splice.hpp"

#include <algorithm>
#include <array>
#include <csignal>
#include <stdexcept>

#include <fcntl.h>
#include <unistd.h>

namespace tensor::gateway {
namespace {

// The pipe is empty between calls, so all tunnels share it. Without one, every splice fails.
struct Pipe {
  int out = -1;
  int in = -1;

  Pipe() {
    std::signal(SIGPIPE, SIG_IGN);  // splice has no MSG_NOSIGNAL.
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_NONBLOCK | O_CLOEXEC) != 0) return;
    out = ends[0];
    in = ends[1];
    fcntl(in, F_SETPIPE_SZ, 1024 * 1024);
  }
};

std::size_t move_bytes(int from, int to, std::size_t limit) {
  const auto moved = splice(from, nullptr, to, nullptr, limit, SPLICE_F_NONBLOCK);
  return static_cast<std::size_t>(std::max<ssize_t>(moved, 0));
}

}  // namespace

std::size_t splice_some(int from, int to, std::size_t limit, std::string& unsent) {
  static const Pipe pipe;
  const auto taken = move_bytes(from, pipe.in, limit);
  if (taken == 0) return 0;
  unsent.resize(taken - move_bytes(pipe.out, to, taken));
  // Bytes left in the pipe would reach another tunnel.
  if (!unsent.empty() && read(pipe.out, unsent.data(), unsent.size()) != std::ssize(unsent)) {
    throw std::logic_error("the relay's pipe could not be emptied");
  }
  return taken;
}

}  // namespace tensor::gateway
