#include "lib/tls/authority.hpp"

#include <stdexcept>

#include "lib/support/text.hpp"
#include "lib/tls/openssl.hpp"

namespace tensor::tls {
namespace {

// A certificate starts this much early, or a machine whose clock is behind would refuse it.
constexpr auto backdating = std::chrono::hours(1);

using Extensions = std::vector<std::pair<int, std::string>>;

void must(bool done) {
  if (!done) throw std::runtime_error("cannot make a certificate: " + last_failure());
}

void set_time(ASN1_TIME* field, Time time) {
  must(ASN1_TIME_set(field, std::chrono::floor<Seconds>(time).time_since_epoch().count()) !=
       nullptr);
}

// Makes a key and its certificate, which signs itself if there is no issuer.
Identity make(const Terms& terms, Extensions extensions, X509* issuer, EVP_PKEY* issuers_key) {
  const Key key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
  const Certificate owned(X509_new());
  const Owned<BIGNUM, BN_free> serial(BN_new());
  must(key && owned && serial);
  X509* made = owned.get();
  if (issuer == nullptr) std::tie(issuer, issuers_key) = std::pair(made, key.get());
  must(X509_set_version(made, X509_VERSION_3) == 1 && X509_set_pubkey(made, key.get()) == 1 &&
       BN_rand(serial.get(), 127, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) == 1 &&
       BN_to_ASN1_INTEGER(serial.get(), X509_get_serialNumber(made)) != nullptr &&
       X509_NAME_add_entry_by_txt(X509_get_subject_name(made), "CN", MBSTRING_UTF8,
                                  reinterpret_cast<const unsigned char*>(terms.common_name.c_str()),
                                  -1, -1, 0) == 1 &&
       X509_set_issuer_name(made, X509_get_subject_name(issuer)) == 1);
  set_time(X509_getm_notBefore(made), terms.now - backdating);
  set_time(X509_getm_notAfter(made), terms.now + terms.lifetime);

  extensions.emplace_back(NID_subject_key_identifier, "hash");
  extensions.emplace_back(NID_authority_key_identifier, "keyid,issuer");
  if (!terms.dns_names.empty()) {
    extensions.emplace_back(NID_subject_alt_name, "DNS:" + join(terms.dns_names, ",DNS:"));
  }
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer, made, nullptr, nullptr, 0);
  for (const auto& [kind, value] : extensions) {
    const Owned<X509_EXTENSION, X509_EXTENSION_free> extension(
        X509V3_EXT_conf_nid(nullptr, &context, kind, value.c_str()));
    must(extension && X509_add_ext(made, extension.get(), -1) == 1);
  }
  must(X509_sign(made, issuers_key, nullptr) > 0);
  return {.certificate = to_pem([&](BIO* sink) { return PEM_write_bio_X509(sink, made); }),
          .key = to_pem([&](BIO* sink) {
            return PEM_write_bio_PrivateKey(sink, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
          })};
}

}  // namespace

Identity make_authority(const Terms& terms) {
  auto made = make(terms,
                   {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                    {NID_key_usage, "critical,keyCertSign"}},
                   nullptr, nullptr);
  made.ca = made.certificate;
  return made;
}

Identity issue(const Identity& authority, const Terms& terms) {
  const auto chain = parse_certificates(authority.certificate, certificate_file);
  auto made = make(terms,
                   {{NID_basic_constraints, "critical,CA:FALSE"},
                    {NID_key_usage, "critical,digitalSignature"},
                    {NID_ext_key_usage, "serverAuth,clientAuth"}},
                   chain[0].get(), parse_key(authority.key, key_file).get());
  made.ca = authority.ca;
  if (X509_self_signed(chain[0].get(), 0) != 1) made.certificate += authority.certificate;
  return made;
}

}  // namespace tensor::tls
