#include "worker/server.hpp"

#include <cstdlib>
#include <cstring>

#include "lib/support/logging.hpp"
#include "lib/support/text.hpp"
#include "worker/gpus.hpp"
#include "worker/kind.hpp"
#include "worker/ops_service.hpp"
#include "worker/own_server.hpp"
#include "worker/patches/grpc_hooks.hpp"
#include "worker/patches/kernel_threads.hpp"
#include "worker/patches/patch.hpp"
#include "worker/patches/tls.hpp"
#include "worker/plugins.hpp"
#include "worker/sessions_service.hpp"
#include "worker/status.hpp"
#include "worker/storage/filesystem.hpp"

// libtensorflow exports these, but ships without their header, tensorflow/c/env.h.
extern "C" {
struct TF_WritableFileHandle;
void TF_NewWritableFile(const char* name, TF_WritableFileHandle** file, TF_Status* status);
void TF_AppendWritableFile(TF_WritableFileHandle* file, const char* data, std::size_t length,
                           TF_Status* status);
void TF_CloseWritableFile(TF_WritableFileHandle* file, TF_Status* status);
}

namespace tensor::worker {
namespace {

// Writes TensorFlow's version to a file that clients read with an op, as no call returns it.
void publish_version() {
  const char* const name = "ram://tensor-worker/tensorflow-version";
  const auto failure = std::string("cannot write ") + name;
  TF_WritableFileHandle* file = nullptr;
  checked(failure, [&](TF_Status* status) { TF_NewWritableFile(name, &file, status); });
  checked(failure, [&](TF_Status* status) {
    TF_AppendWritableFile(file, TF_Version(), std::strlen(TF_Version()), status);
  });
  checked(failure, [&](TF_Status* status) { TF_CloseWritableFile(file, status); });
}

}  // namespace

void start_server(const Settings& settings, Activity& activity) {
  // Each client's context makes a pool of its own, which obeys this alone.
  setenv("TF_NUM_INTEROP_THREADS", std::to_string(settings.inter_op_threads).c_str(), 1);
  set_kernel_threads(settings.intra_op_threads, settings.kernel_parts);
  // oneDNN's own allocator would keep the most that was ever in use.
  setenv("TF_ONEDNN_USE_SYSTEM_ALLOCATOR", "1", 0);
  // A pod's https_proxy is for downloads, but gRPC would reach the other tasks through it too.
  setenv("grpc_proxy", "", 0);
  // Our libcurl and OpenSSL look for roots where they were built, which is not in the image.
  setenv("SSL_CERT_FILE", "/etc/ssl/certs/ca-certificates.crt", 0);
  setenv("CURL_CA_BUNDLE", std::getenv("SSL_CERT_FILE"), 0);
  if (settings.plugin_folder) {
    for (const auto& file : load_plugins(*settings.plugin_folder)) {
      log::info("loaded a plugin", {{"file", file.string()}});
    }
  }
  const auto kind = kind_of_worker(settings, set_up_gpus(settings));
  log::info("found its kind", {{"kind", join(kind, "; ")}});
  register_s3(settings.block_cache_bytes);
  publish_version();
  if (settings.tls) use_tls(*settings.tls);
  install_grpc_hooks(
      activity, {&make_ops_service(settings.port), &make_sessions_service(settings.port, kind)});

  const auto failure = "cannot serve TensorFlow on port " + std::to_string(settings.port);
  TF_Server* server = nullptr;
  checked(failure, [&](TF_Status* status) {
    server = TF_NewServer(settings.server_def.data(), settings.server_def.size(), status);
  });
  check_patches();
  checked(failure, [&](TF_Status* status) { TF_ServerStart(server, status); });
  if (!settings.priming_request.empty()) {
    call_self(settings.port, "/tensorflow.eager.EagerService/CreateContext",
              settings.priming_request);
  }
}

}  // namespace tensor::worker
