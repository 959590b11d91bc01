// The `forward` command keeps `kubectl port-forward` running against whichever pod is the gateway.

#include <array>
#include <csignal>
#include <system_error>
#include <thread>

#include <fmt/format.h>
#include <reproc++/reproc.hpp>
#include <sys/prctl.h>
#include <unistd.h>

#include "cli/commands/session.hpp"
#include "cli/commands/tls_front.hpp"
#include "cli/output.hpp"
#include "lib/support/files.hpp"
#include "lib/support/text.hpp"

namespace tensor::cli {
namespace {

constexpr Duration look_interval = Seconds(1);

// Runs a child process, which never outlives this one, and reads its output line by line.
class Child {
 public:
  explicit Child(const std::vector<std::string>& command) {
    const auto [in_child, error] = process_.fork(
        {.redirect = {.in = {reproc::redirect::parent}, .err = {reproc::redirect::stdout_}},
         .stop = {{reproc::stop::kill, reproc::infinite}}});
    if (error) throw std::system_error(error, "cannot run " + command[0]);
    if (!in_child) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    execvp(command[0].c_str(), const_cast<char* const*>(reproc::arguments(command).data()));
    tell("error", "cannot run " + command[0] + ": " + std::generic_category().message(errno));
    _exit(127);
  }

  // Returns the whole lines that come within `wait`, or nothing once the output has ended.
  std::optional<std::vector<std::string>> read_lines(Duration wait) {
    if (process_.poll(reproc::event::out, wait).first != 0) {
      std::array<std::uint8_t, 4096> buffer{};
      const auto [count, ended] = process_.read(reproc::stream::out, buffer.data(), buffer.size());
      if (ended) return std::nullopt;
      unread_.append(buffer.begin(), buffer.begin() + count);
    }
    const auto whole = unread_.rfind('\n') + 1;
    auto lines = split(std::string_view(unread_).substr(0, whole), '\n');
    unread_.erase(0, whole);
    return lines;
  }

 private:
  reproc::process process_;
  std::string unread_;
};

class Forwarder {
 public:
  explicit Forwarder(const Options& options)
      : options_(options), session_(options), port_(options.port) {}

  [[noreturn]] void run() {
    for (;; std::this_thread::sleep_for(look_interval)) {
      try {
        cluster_ = api::parse_cluster(session_.fetch());
        if (!cluster_.runs_gateway()) {
          throw InputError(session_.key.name + " has no gateway; see spec.gateway.enabled");
        }
        if (!announced_ && !cluster_.spec.tls.enabled && !options_.tls_folder.empty()) {
          throw InputError("--tls was given, but " + session_.key.name + " has no spec.tls");
        }
        const auto pod = session_.gateway_pod();
        if (pod && pod->ready) {
          relay_to(*pod);
        } else {
          report("waiting for the gateway's pod");
        }
      } catch (const kube::ApiError& error) {
        if (!announced_ || !error.outcome_unknown()) throw;
        report(error.what() + std::string("; retrying"));
      }
    }
  }

 private:
  void report(const std::string& news) {
    if (std::exchange(last_news_, news) != news) tell("note", news);
  }

  [[nodiscard]] std::vector<std::string> command(const Pod& pod) const {
    std::vector<std::string> words{
        "kubectl",
        "port-forward",
        "--address=127.0.0.1",
        "--namespace=" + session_.key.ns,
        "pod/" + pod.meta.key.name,
        fmt::format("{}:{}", port_ == 0 || front_ ? "" : std::to_string(port_),
                    topology::gateway_port)};
    const auto& [kubeconfig, context] = options_.config;
    if (!kubeconfig.empty()) words.push_back("--kubeconfig=" + kubeconfig);
    if (!context.empty()) words.push_back("--context=" + context);
    return words;
  }

  // Returns when kubectl ends, or when the pod does, which kubectl sees only at its next use.
  void relay_to(const Pod& pod) {
    constexpr std::string_view listening = "Forwarding from 127.0.0.1:";
    follow_certificate();
    Child kubectl(command(pod));
    std::string complaint = "kubectl port-forward ended";
    auto next_look = Monotonic::now() + look_interval;
    while (const auto lines = kubectl.read_lines(look_interval)) {
      for (const auto& line : *lines) {
        if (line.starts_with(listening)) {
          announce(split(line.substr(listening.size()), ' ').at(0));
        } else if (!line.starts_with("Handling connection")) {
          complaint = line.substr(line.starts_with("error: ") ? 7 : 0);
        }
      }
      if (Monotonic::now() < next_look) continue;
      if (is_gone(pod)) return report("the gateway's pod is gone; reconnecting");
      follow_certificate();
      next_look = Monotonic::now() + look_interval;
    }
    if (announced_) return report(complaint + "; reconnecting");
    const bool taken = complaint.starts_with("unable to listen");
    throw InputError(taken ? port_taken() : complaint);
  }

  [[nodiscard]] std::string port_taken() const {
    return fmt::format("cannot listen on port {}; choose another with --port", port_);
  }

  // Once there is a certificate, it is kept for as long as no better one can be read.
  void follow_certificate() {
    if (!cluster_.spec.tls.enabled) return;
    try {
      const auto identity = read_identity(session_, cluster_, options_.tls_folder);
      if (!front_) front_.emplace(port_);
      if (std::exchange(identity_, identity) != identity) front_->set_identity(identity);
    } catch (const std::system_error&) {
      throw InputError(port_taken());
    } catch (const std::runtime_error& error) {
      if (!front_) throw;
      report(error.what() + std::string("; keeping the last certificate"));
    }
  }

  bool is_gone(const Pod& pod) {
    try {
      const auto now = session_.gateway_pod();
      return !now || now->meta.uid != pod.meta.uid;
    } catch (const kube::ApiError&) {
      return false;  // The tunnel may well be sound, and kubectl ends if it is not.
    }
  }

  void announce(const std::string& port) {
    port_ = static_cast<int>(parse_integer(port).value_or(port_));
    if (front_) front_->set_target(std::exchange(port_, front_->port()));
    if (std::exchange(announced_, true)) return report("reconnected");
    print(
        fmt::format("export grpc_proxy=http://127.0.0.1:{} no_grpc_proxy=localhost\n"
                    "export TF_ENABLE_EAGER_CLIENT_STREAMING_ENQUEUE=false\n",
                    port_));
    report(fmt::format("forwarding until interrupted; the page is at http://127.0.0.1:{}/", port_));
  }

  const Options& options_;
  Session session_;
  int port_;  // Once kubectl has chosen one, it is kept.
  api::Cluster cluster_;
  tls::Identity identity_;
  std::optional<TlsFront> front_;
  bool announced_ = false;
  std::string last_news_;
};

}  // namespace

void forward(const Options& options) { Forwarder(options).run(); }

}  // namespace tensor::cli
