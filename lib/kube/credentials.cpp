#include "lib/kube/credentials.hpp"

#include <fmt/format.h>
#include <reproc++/drain.hpp>
#include <unistd.h>

#include "lib/support/files.hpp"
#include "lib/support/json.hpp"
#include "lib/support/text.hpp"

#ifdef __APPLE__
extern char** environ;
#endif

namespace tensor::kube {
namespace {

constexpr std::size_t max_credential_bytes = 1U << 20U;
// This is long enough for a person to sign in through a browser.
constexpr Seconds plugin_timeout{120};

// Returns the plugin's environment. Its own variables replace ours, but our PATH is still searched.
std::map<std::string, std::string> environment_of(const ExecPlugin& plugin) {
  auto variables = plugin.environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    const auto name = text.substr(0, text.find('='));
    const auto value = text.substr(text.find('=') + 1);
    if (!variables.emplace(name, value).second && name == "PATH") variables[name] += ":" + value;
  }
  return variables;
}

Json run(const ExecPlugin& plugin) {
  const auto failure = [&](const std::string& cause) {
    return InputError(fmt::format("the credential plugin {} {}", plugin.command[0], cause));
  };
  reproc::process process;
  const reproc::options options{
      .env = {reproc::env::empty, environment_of(plugin)},
      .redirect = {.in = {reproc::redirect::discard}, .err = {reproc::redirect::parent}},
      .stop = {{reproc::stop::kill, reproc::infinite}},
      .deadline = plugin_timeout};
  if (const auto error = process.start(plugin.command, options)) {
    throw failure(fmt::format("did not start: {}. {}", error.message(), plugin.install_hint));
  }
  std::string output;
  const auto keep = [&](reproc::stream, const std::uint8_t* bytes, std::size_t size) {
    output.append(bytes, bytes + size);
    return output.size() < max_credential_bytes ? std::error_code()
                                                : std::make_error_code(std::errc::file_too_large);
  };
  if (reproc::drain(process, keep, reproc::sink::null) ||
      process.wait(reproc::deadline).first != 0) {
    throw failure("failed");
  }
  auto credential = at(parse_json(output), {"status"});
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
