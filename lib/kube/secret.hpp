// Moves a TLS identity into and out of a Secret's JSON. These are pure functions.
#pragma once

#include "lib/support/files.hpp"
#include "lib/support/json.hpp"
#include "lib/support/text.hpp"
#include "lib/tls/identity.hpp"

namespace tensor::kube {

// A key that the Secret lacks reads as empty.
[[nodiscard]] inline tls::Identity identity_in(const Json& secret) {
  const auto file = [&](const char* key) {
    return normalize_text(base64_decode(text_at(secret, {"data", key})).value_or(""));
  };
  return {file(tls::ca_file), file(tls::certificate_file), file(tls::key_file)};
}

inline void store_identity(Json& secret, const tls::Identity& identity) {
  secret.emplace("type", "kubernetes.io/tls");
  secret["data"] = {{tls::ca_file, base64_encode(identity.ca)},
                    {tls::certificate_file, base64_encode(identity.certificate)},
                    {tls::key_file, base64_encode(identity.key)}};
}

}  // namespace tensor::kube
