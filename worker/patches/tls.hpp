// Puts every gRPC server and channel that libtensorflow makes under mutual TLS, which TensorFlow
// has no setting for. start_server() calls this before the server exists.
#pragma once

#include "worker/settings.hpp"

namespace tensor::worker {

// Follows the certificate's files for good. Throws InputError if they are unusable now.
void use_tls(const TlsSettings& settings);

// Call this once the server is made, and before it starts. Throws unless it took our credentials.
void confirm_tls();

}  // namespace tensor::worker
