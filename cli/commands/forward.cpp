// The `forward` command keeps `kubectl port-forward` running against whichever pod is the gateway.

#include <system_error>
#include <thread>

#include <fmt/format.h>

#include "cli/cluster/port_forward.hpp"
#include "cli/cluster/tls_front.hpp"
#include "cli/output.hpp"
#include "lib/support/input_error.hpp"

namespace tensor::cli {
namespace {

constexpr Duration poll_interval = Seconds(1);

class Forwarder {
 public:
  explicit Forwarder(const Options& options)
      : options_(options), session_(options), port_(options.port) {}

  [[noreturn]] void run() {
    for (;; std::this_thread::sleep_for(poll_interval)) {
      try {
        cluster_ = api::parse_cluster(session_.fetch());
        if (!cluster_.runs_gateway()) {
          throw InputError(session_.key.name + " has no gateway; see spec.gateway.enabled");
        }
        if (!announced_ && !cluster_.spec.tls.enabled && !options_.tls_folder.empty()) {
          throw InputError("--tls was given, but " + session_.key.name + " is not encrypted");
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
  void report(const std::string& note) {
    if (std::exchange(last_note_, note) != note) tell("note", note);
  }

  // Forwards until kubectl ends or the pod goes. kubectl notices the latter only at its next use.
  void relay_to(const Pod& pod) {
    follow_certificate();
    PortForward kubectl(options_, pod, front_ ? 0 : port_);
    auto next_poll = Monotonic::now() + poll_interval;
    while (kubectl.follow(poll_interval)) {
      if (const auto port = std::exchange(kubectl.port, std::nullopt)) announce(*port);
      if (Monotonic::now() < next_poll) continue;
      if (is_gone(pod)) return report("the gateway's pod is gone; reconnecting");
      follow_certificate();
      next_poll = Monotonic::now() + poll_interval;
    }
    if (announced_) return report(kubectl.last_error + "; reconnecting");
    const bool taken = kubectl.last_error.starts_with("unable to listen");
    throw InputError(taken ? port_taken() : kubectl.last_error);
  }

  [[nodiscard]] std::string port_taken() const {
    return fmt::format("cannot listen on port {}; choose another with --port", port_);
  }

  // Reloads the certificate. If the new one cannot be read, the last one stays in use.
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

  void announce(int port) {
    port_ = port;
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
  std::string last_note_;
};

}  // namespace

void forward(const Options& options) { Forwarder(options).run(); }

}  // namespace tensor::cli
