// Puts every gRPC server and channel that libtensorflow makes under mutual TLS, which TensorFlow
// has no setting for. It replaces the gRPC functions that give out insecure credentials.
#pragma once

#include "worker/routing.hpp"

namespace tensor::worker {

// Turns TLS on, and keeps reloading its files. Throws InputError if they are unusable now.
void use_tls(const TlsSettings& settings);

}  // namespace tensor::worker
