// Identity is the three files of a Secret in cert-manager's layout. Every party to a cluster holds
// one, and whoever shows a certificate from its CA belongs to the cluster, so no name is checked.
#pragma once

#include <string>

#include "lib/support/clock.hpp"

namespace tensor::tls {

inline constexpr const char* ca_file = "ca.crt";
inline constexpr const char* certificate_file = "tls.crt";
inline constexpr const char* key_file = "tls.key";

// Each field is PEM text.
struct Identity {
  std::string ca;
  std::string certificate;  // Intermediate certificates may follow the first.
  std::string key;
  bool operator==(const Identity&) const = default;
};

// Throws InputError if a file cannot be read.
[[nodiscard]] Identity read_identity(const std::string& folder);

// Returns when the first certificate of a PEM text expires, or throws InputError.
[[nodiscard]] Time expiry(const std::string& certificate);

// Returns when the certificate expires. Throws InputError, which names the file and the cause,
// unless two holders of this identity would accept each other at `now`.
Time check(const Identity& identity, Time now);

}  // namespace tensor::tls
