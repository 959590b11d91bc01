#include "worker/patches/tls.hpp"

#include <atomic>
#include <mutex>
#include <system_error>

#include <grpcpp/grpcpp.h>
#include <grpcpp/security/tls_credentials_options.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lib/tls/watcher.hpp"
#include "worker/patches/patch.hpp"

namespace tensor::worker {
namespace {

namespace rpc = grpc::experimental;

// A file in memory, which holds checked TLS files for gRPC. It would reload unusable ones too.
class MemoryFile {
 public:
  void replace(const std::string& text) {
    const int fresh = memfd_create("tls", MFD_CLOEXEC);
    if (fresh < 0 || write(fresh, text.data(), text.size()) != std::ssize(text)) {
      throw std::system_error(errno, std::generic_category(), "cannot copy the certificate");
    }
    if (descriptor_ < 0) {
      descriptor_ = fresh;
    } else {
      dup2(fresh, descriptor_);
      close(fresh);
    }
  }
  [[nodiscard]] std::string path() const { return "/proc/self/fd/" + std::to_string(descriptor_); }

 private:
  int descriptor_ = -1;
};

// Checks that one of our issuers signed the peer's certificate itself, as gRPC accepts a chain of
// any length. No name is checked, as tasks are dialled by IP.
class IssuerCheck final : public rpc::ExternalCertificateVerifier {
 public:
  static void set_issuers(std::string pem) {
    const std::lock_guard lock(mutex);
    issuers = std::move(pem);
  }

  bool Verify(rpc::TlsCustomVerificationCheckRequest* request, std::function<void(grpc::Status)>,
              grpc::Status* verdict) override {
    const std::lock_guard lock(mutex);
    const auto peer = request->peer_cert();
    if (!tls::is_issued_by(issuers, {peer.data(), peer.size()})) {
      *verdict = {grpc::UNAUTHENTICATED, "the certificate was not issued for this cluster"};
    }
    return true;
  }

  void Cancel(rpc::TlsCustomVerificationCheckRequest*) override {}

 private:
  static inline std::mutex mutex;
  static inline std::string issuers;
};

struct Secured {
  explicit Secured(const TlsSettings& given)
      : settings(given), watcher(given.folder, [this](const tls::Identity& identity) {
          const auto issuers = tls::issuers(identity);
          IssuerCheck::set_issuers(issuers);
          roots.replace(issuers);
          chain_and_key.replace(identity.certificate + "\n" + identity.key);
        }) {
    const auto provider = std::make_shared<rpc::FileWatcherCertificateProvider>(
        chain_and_key.path(), chain_and_key.path(), roots.path(), 1);
    rpc::TlsServerCredentialsOptions serving(provider);
    serving.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
    rpc::TlsChannelCredentialsOptions calling;
    calling.set_certificate_provider(provider);
    calling.set_check_call_host(false);
    for (auto* options : std::initializer_list<rpc::TlsCredentialsOptions*>{&serving, &calling}) {
      options->set_certificate_verifier(rpc::ExternalCertificateVerifier::Create<IssuerCheck>());
      options->watch_root_certs();
      options->watch_identity_key_cert_pairs();
      options->set_min_tls_version(TLS1_3);
    }
    server = rpc::TlsServerCredentials(serving);
    channel = rpc::TlsCredentials(calling);
  }

  TlsSettings settings;
  MemoryFile roots;
  MemoryFile chain_and_key;
  tls::Watcher watcher;
  std::shared_ptr<grpc::ServerCredentials> server;
  std::shared_ptr<grpc::ChannelCredentials> channel;
};

const Secured* secured = nullptr;
std::atomic<bool> has_secured_server = false;

}  // namespace

void use_tls(const TlsSettings& settings) {
  secured = new Secured(settings);
  patches.push_back(
      {"tls",
       "serve in the clear",
       {symbol_of(&grpc::InsecureChannelCredentials), symbol_of(&grpc::CreateCustomChannel)},
       [] { return has_secured_server.load(); }});
}

}  // namespace tensor::worker

namespace grpc {

using tensor::worker::library_version;
using tensor::worker::secured;

std::shared_ptr<ServerCredentials> InsecureServerCredentials() {
  if (secured == nullptr) return library_version(&InsecureServerCredentials)();
  tensor::worker::has_secured_server = true;
  return secured->server;
}

std::shared_ptr<ChannelCredentials> InsecureChannelCredentials() {
  static const auto plain = library_version(&InsecureChannelCredentials);
  return secured != nullptr ? secured->channel : plain();
}

std::shared_ptr<Channel> CreateCustomChannel(const std::string& target,
                                             const std::shared_ptr<ChannelCredentials>& credentials,
                                             const ChannelArguments& arguments) {
  static const auto create = library_version(&CreateCustomChannel);
  if (secured == nullptr) return create(target, credentials, arguments);
  const auto [address, server_name] = secured->settings.route_to(target);
  auto routed = arguments;
  if (!server_name.empty()) routed.SetSslTargetNameOverride(server_name);
  return create(address, credentials, routed);
}

}  // namespace grpc
