// Identity is the three files of a Secret in cert-manager's layout. Every party to a cluster holds
// one, and whoever shows a certificate from one of its issuers() belongs to the cluster, so no
// name is checked.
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

// Reads the three files from a folder. Throws InputError if one cannot be read.
[[nodiscard]] Identity read_identity(const std::string& folder);

// Returns when the first certificate of a PEM text expires, or throws InputError.
[[nodiscard]] Time expiry(const std::string& certificate);

// Returns, as PEM, the CAs whose own certificates are admitted: the one that issued the identity's,
// and each other in its files that stands above none of them. A company's root is thereby left out,
// and with it every sibling of a cluster's intermediate. Throws InputError.
[[nodiscard]] std::string issuers(const Identity& identity);

// Returns whether one of the issuers signed the certificate itself, with no CA in between.
[[nodiscard]] bool is_issued_by(const std::string& issuers, const std::string& certificate);

// Returns when the certificate expires. Throws InputError, which names the file and the cause,
// unless two holders of this identity would accept each other at `now`.
Time check(const Identity& identity, Time now);

}  // namespace tensor::tls
