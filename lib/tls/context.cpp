#include "lib/tls/context.hpp"

#include <string_view>

#include <openssl/ssl.h>

#include "lib/support/input_error.hpp"
#include "lib/tls/openssl.hpp"

namespace tensor::tls {
namespace {

// Chooses HTTP/1.1 by ALPN if it is offered, and else h2, which is all that gRPC offers.
int choose_protocol(SSL*, const unsigned char** chosen, unsigned char* length,
                    const unsigned char* offered, unsigned offered_length, void*) {
  constexpr std::string_view ours = "\x08http/1.1\x02h2";
  const int outcome = SSL_select_next_proto(const_cast<unsigned char**>(chosen), length,
                                            reinterpret_cast<const unsigned char*>(ours.data()),
                                            ours.size(), offered, offered_length);
  return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

}  // namespace

Context make_context(const Identity& identity) {
  Context owned(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  auto* context = owned.get();
  for (const auto& issuer : parse_certificates(issuers(identity), ca_file)) {
    X509_STORE_add_cert(SSL_CTX_get_cert_store(context), issuer.get());
  }
  // An issuer need not be a root, and no other CA may stand between it and the peer.
  X509_STORE_set_flags(SSL_CTX_get_cert_store(context), X509_V_FLAG_PARTIAL_CHAIN);
  SSL_CTX_set_verify_depth(context, 0);
  const auto chain = parse_certificates(identity.certificate, certificate_file);
  bool usable = SSL_CTX_use_certificate(context, chain[0].get()) == 1 &&
                SSL_CTX_use_PrivateKey(context, parse_key(identity.key, key_file).get()) == 1;
  for (std::size_t at = 1; usable && at < chain.size(); ++at) {
    usable = SSL_CTX_add1_chain_cert(context, chain[at].get()) == 1;
  }
  if (!usable) throw InputError(std::string(certificate_file) + ": " + last_failure());
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
  // A resumed session would skip the check of the certificate, which may have expired since.
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_ciphersuites(
      context, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256");
  // What travels inside marks its own end, so a cut cannot pass for one.
  SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_CIPHER_SERVER_PREFERENCE);
  SSL_CTX_set_alpn_select_cb(context, choose_protocol, nullptr);
  return owned;
}

}  // namespace tensor::tls
