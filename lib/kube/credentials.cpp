#include "lib/kube/credentials.hpp"

#include <array>
#include <csignal>
#include <system_error>

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/support/files.hpp"
#include "lib/support/json.hpp"
#include "lib/support/text.hpp"

namespace tensor::kube {
namespace {

constexpr std::size_t max_credential_bytes = 1U << 20U;
// Long enough for a person to sign in through a browser.
constexpr Duration plugin_timeout = Seconds(120);

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (auto& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

// Returns 0 or an errno value.
int spawn(const ExecPlugin& plugin, int output, pid_t& child) {
  auto command = plugin.command;
  std::vector<std::string> environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!plugin.environment.contains(text.substr(0, text.find('=')))) environment.push_back(text);
  }
  for (const auto& [name, value] : plugin.environment) environment.push_back(name + "=" + value);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
  const int error = posix_spawnp(&child, command[0].c_str(), &files, nullptr,
                                 pointers_to(command).data(), pointers_to(environment).data());
  posix_spawn_file_actions_destroy(&files);
  return error;
}

std::optional<std::string> read_to_end(int input) {
  std::string text;
  std::array<char, 4096> buffer{};
  pollfd readable{.fd = input, .events = POLLIN};
  while (text.size() < max_credential_bytes &&
         poll(&readable, 1, static_cast<int>(plugin_timeout.count())) > 0) {
    const auto count = read(input, buffer.data(), buffer.size());
    if (count <= 0) return text;
    text.append(buffer.data(), count);
  }
  return std::nullopt;
}

Json run(const ExecPlugin& plugin) {
  const auto failure = [&](const std::string& cause) {
    return InputError(fmt::format("the credential plugin {} {}", plugin.command[0], cause));
  };
  std::array<int, 2> pipe{};
  if (pipe2(pipe.data(), O_CLOEXEC) != 0) throw failure("got no pipe");
  pid_t child = 0;
  const int error = spawn(plugin, pipe[1], child);
  close(pipe[1]);
  const auto output = read_to_end(pipe[0]);
  close(pipe[0]);
  if (error != 0) {
    throw failure(fmt::format("did not start: {}. {}", std::generic_category().message(error),
                              plugin.install_hint));
  }
  if (!output) kill(child, SIGKILL);
  int status = 0;
  waitpid(child, &status, 0);
  if (!output || status != 0) throw failure("failed");
  auto credential = at(parse_json(*output), {"status"});
  if (!credential.is_object()) throw failure("printed no ExecCredential with a status");
  return credential;
}

}  // namespace

Identity Credentials::current() {
  const std::lock_guard lock(mutex_);
  if (wall_time() >= expires_) renew();
  return identity_;
}

void Credentials::reject(const Identity& identity) {
  const std::lock_guard lock(mutex_);
  if (identity == identity_) expires_ = Time();
}

void Credentials::renew() {
  Identity next{config_.token, config_.endpoint.certificate_pem, config_.endpoint.key_pem};
  auto expires = Time::max();
  if (!config_.token_file.empty()) {
    next.token = trim(read_text(config_.token_file, max_credential_bytes));
    expires = wall_time() + Seconds(60);
  } else if (config_.exec && next.token.empty()) {
    const auto status = run(*config_.exec);
    next = {text_at(status, {"token"}),
            text_at(status, {"clientCertificateData"}, next.certificate_pem),
            text_at(status, {"clientKeyData"}, next.key_pem)};
    expires = time_at(status, {"expirationTimestamp"}).value_or(expires);
  }
  identity_ = std::move(next);
  expires_ = expires;
}

}  // namespace tensor::kube
