// Owns OpenSSL's objects, and turns PEM text into them, for the other files of this folder.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

namespace tensor::tls {

template <auto free>
struct Freed {
  void operator()(auto* object) const { free(object); }
};
template <class T, auto free>
using Owned = std::unique_ptr<T, Freed<free>>;
using Certificate = Owned<X509, X509_free>;
using Key = Owned<EVP_PKEY, EVP_PKEY_free>;

// These throw InputError, which names `file`, unless the text holds at least one.
[[nodiscard]] std::vector<Certificate> parse_certificates(const std::string& pem,
                                                          const std::string& file);
[[nodiscard]] Key parse_key(const std::string& pem, const std::string& file);

// Returns the text that `write` puts out, which is one of OpenSSL's PEM_write_bio functions.
[[nodiscard]] std::string to_pem(const std::function<int(BIO*)>& write);

// Returns the reason of this thread's last failure in OpenSSL, and forgets it.
[[nodiscard]] std::string last_failure();

}  // namespace tensor::tls
