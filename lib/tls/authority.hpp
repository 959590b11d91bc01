// Makes a CA, and certificates from it, with P-256 keys. OpenSSL does all of the cryptography.
#pragma once

#include <string>
#include <vector>

#include "lib/tls/identity.hpp"

namespace tensor::tls {

struct Terms {
  std::string common_name;
  std::vector<std::string> dns_names;
  Time now;
  Seconds lifetime;
};

// Returns a self-signed CA, whose `ca` is its own certificate.
[[nodiscard]] Identity make_authority(const Terms& terms);

// Returns an identity for both servers and clients, which trusts what `authority` trusts. Throws
// InputError if the authority's files cannot sign.
[[nodiscard]] Identity issue(const Identity& authority, const Terms& terms);

}  // namespace tensor::tls
