#include "lib/tls/identity.hpp"

#include <algorithm>
#include <ctime>

#include <fmt/format.h>

#include "lib/support/files.hpp"
#include "lib/tls/openssl.hpp"

namespace tensor::tls {
namespace {

constexpr std::size_t max_file_bytes = 1U << 20U;  // A Secret holds no more.

Owned<BIO, BIO_free> source_of(const std::string& pem) {
  return Owned<BIO, BIO_free>(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
}

Time expiry_of(const X509* certificate) {
  std::tm parts{};
  ASN1_TIME_to_tm(X509_get0_notAfter(certificate), &parts);
  return Time(Seconds(timegm(&parts)));
}

void free_stack(STACK_OF(X509) * stack) { sk_X509_free(stack); }

Owned<STACK_OF(X509), free_stack> stack_of(const std::vector<Certificate>& certificates) {
  Owned<STACK_OF(X509), free_stack> stack(sk_X509_new_null());
  for (const auto& each : certificates) sk_X509_push(stack.get(), each.get());
  return stack;
}

void verify(const std::vector<Certificate>& chain, const std::vector<Certificate>& roots,
            int purpose, Time now) {
  const auto untrusted = stack_of(chain);
  const auto trusted = stack_of(roots);
  const Owned<X509_STORE_CTX, X509_STORE_CTX_free> context(X509_STORE_CTX_new());
  X509_STORE_CTX_init(context.get(), nullptr, chain[0].get(), untrusted.get());
  X509_STORE_CTX_set0_trusted_stack(context.get(), trusted.get());
  X509_STORE_CTX_set_flags(context.get(), X509_V_FLAG_PARTIAL_CHAIN);
  X509_STORE_CTX_set_purpose(context.get(), purpose);
  X509_STORE_CTX_set_time(context.get(), 0,
                          std::chrono::floor<Seconds>(now).time_since_epoch().count());
  if (X509_verify_cert(context.get()) == 1) return;
  ERR_clear_error();
  const int error = X509_STORE_CTX_get_error(context.get());
  if (error == X509_V_ERR_CERT_HAS_EXPIRED) {
    throw InputError(fmt::format(
        "{}{} expired at {}", X509_STORE_CTX_get_error_depth(context.get()) > 0 ? "the CA of " : "",
        certificate_file, format_time(expiry_of(X509_STORE_CTX_get_current_cert(context.get())))));
  }
  if (error == X509_V_ERR_INVALID_PURPOSE) {
    throw InputError(
        fmt::format("{} must allow both usages, server auth and client auth", certificate_file));
  }
  throw InputError(fmt::format("{} cannot be verified with {}: {}", certificate_file, ca_file,
                               X509_verify_cert_error_string(error)));
}

bool has_signed(const Certificate& issuer, const Certificate& subject) {
  const bool has = X509_check_issued(issuer.get(), subject.get()) == X509_V_OK &&
                   X509_verify(subject.get(), X509_get0_pubkey(issuer.get())) == 1;
  ERR_clear_error();
  return has;
}

}  // namespace

std::string to_pem(const std::function<int(BIO*)>& write) {
  const Owned<BIO, BIO_free> sink(BIO_new(BIO_s_mem()));
  if (write(sink.get()) != 1) throw std::runtime_error("cannot write PEM: " + last_failure());
  char* text = nullptr;
  const auto length = BIO_get_mem_data(sink.get(), &text);
  return {text, static_cast<std::size_t>(length)};
}

std::vector<Certificate> parse_certificates(const std::string& pem, const std::string& file) {
  const auto source = source_of(pem);
  std::vector<Certificate> all;
  while (X509* next = PEM_read_bio_X509(source.get(), nullptr, nullptr, nullptr)) {
    all.emplace_back(next);
  }
  const bool ended = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
  ERR_clear_error();
  if (!ended) throw InputError(file + " holds a damaged certificate");
  if (all.empty()) throw InputError(file + " holds no certificate in PEM form");
  return all;
}

Key parse_key(const std::string& pem, const std::string& file) {
  const auto no_password = [](char*, int, int, void*) { return -1; };
  Key key(PEM_read_bio_PrivateKey(source_of(pem).get(), nullptr, no_password, nullptr));
  ERR_clear_error();
  if (!key) throw InputError(file + " holds no unencrypted private key in PEM form");
  return key;
}

std::string last_failure() {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return reason == nullptr ? "the connection was closed" : reason;
}

Identity read_identity(const std::string& folder) {
  const auto read = [&](const char* name) {
    return read_text(folder + "/" + name, max_file_bytes);
  };
  return {read(ca_file), read(certificate_file), read(key_file)};
}

Time expiry(const std::string& certificate) {
  return expiry_of(parse_certificates(certificate, certificate_file)[0].get());
}

std::string issuers(const Identity& identity) {
  auto known = parse_certificates(identity.certificate, certificate_file);
  const auto own = std::move(known[0]);
  known.erase(known.begin());
  std::ranges::move(parse_certificates(identity.ca, ca_file), std::back_inserter(known));
  std::string pem;
  for (const auto& each : known) {
    const bool is_above = std::ranges::any_of(known, [&](const Certificate& other) {
      return X509_self_signed(other.get(), 0) != 1 && has_signed(each, other);
    });
    if (is_above && !has_signed(each, own)) continue;
    pem += to_pem([&](BIO* sink) { return PEM_write_bio_X509(sink, each.get()); });
  }
  return pem;
}

bool is_issued_by(const std::string& issuers, const std::string& certificate) try {
  const auto chain = parse_certificates(certificate, certificate_file);
  return std::ranges::any_of(parse_certificates(issuers, ca_file), [&](const Certificate& each) {
    return X509_cmp(each.get(), chain[0].get()) == 0 || has_signed(each, chain[0]);
  });
} catch (const InputError&) {
  return false;
}

Time check(const Identity& identity, Time now) {
  const auto roots = parse_certificates(identity.ca, ca_file);
  const auto chain = parse_certificates(identity.certificate, certificate_file);
  if (X509_check_private_key(chain[0].get(), parse_key(identity.key, key_file).get()) != 1) {
    ERR_clear_error();
    throw InputError(fmt::format("{} is not the key of {}", key_file, certificate_file));
  }
  for (const int purpose : {X509_PURPOSE_SSL_SERVER, X509_PURPOSE_SSL_CLIENT}) {
    verify(chain, roots, purpose, now);
  }
  return expiry_of(chain[0].get());
}

}  // namespace tensor::tls
