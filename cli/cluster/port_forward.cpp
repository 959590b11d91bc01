#include "cli/cluster/port_forward.hpp"

#include <array>
#include <csignal>
#include <system_error>

#include <fmt/format.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

#include "cli/output.hpp"
#include "lib/support/text.hpp"

namespace tensor::cli {

PortForward::PortForward(const Options& options, const Pod& gateway, int local_port) {
  std::vector<std::string> command{
      "kubectl",
      "port-forward",
      "--address=127.0.0.1",
      "--namespace=" + gateway.meta.key.ns,
      "pod/" + gateway.meta.key.name,
      fmt::format("{}:{}", local_port == 0 ? "" : std::to_string(local_port),
                  topology::gateway_port)};
  const auto& [kubeconfig, context] = options.config;
  if (!kubeconfig.empty()) command.push_back("--kubeconfig=" + kubeconfig);
  if (!context.empty()) command.push_back("--context=" + context);

  const auto [in_child, error] = process_.fork(
      {.redirect = {.in = {reproc::redirect::parent}, .err = {reproc::redirect::stdout_}},
       .stop = {{reproc::stop::kill, reproc::infinite}}});
  if (error) throw std::system_error(error, "cannot run kubectl");
  if (!in_child) return;
#ifdef __linux__
  prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
  execvp(command[0].c_str(), const_cast<char* const*>(reproc::arguments(command).data()));
  tell("error", "cannot run kubectl: " + std::generic_category().message(errno));
  _exit(127);
}

bool PortForward::follow(Duration wait) {
  if (process_.poll(reproc::event::out, wait).first == 0) return true;
  std::array<std::uint8_t, 4096> buffer{};
  const auto [count, ended] = process_.read(reproc::stream::out, buffer.data(), buffer.size());
  if (ended) return false;
  unread_.append(buffer.begin(), buffer.begin() + count);
  const auto whole = unread_.rfind('\n') + 1;
  constexpr std::string_view listening = "Forwarding from 127.0.0.1:";
  for (const auto& line : split(std::string_view(unread_).substr(0, whole), '\n')) {
    if (line.starts_with(listening)) {
      port = parse_integer(split(line.substr(listening.size()), ' ').at(0));
    } else if (!line.starts_with("Handling connection")) {
      last_error = line.substr(line.starts_with("error: ") ? 7 : 0);
    }
  }
  unread_.erase(0, whole);
  return true;
}

}  // namespace tensor::cli
