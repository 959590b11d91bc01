// Context holds OpenSSL's settings for mutual TLS 1.3 under one identity, for either end of a
// connection. It never changes, so threads may share it.
#pragma once

#include <memory>

#include "lib/tls/identity.hpp"

struct ssl_ctx_st;

namespace tensor::tls {

using Context = std::shared_ptr<ssl_ctx_st>;

// Builds the settings for an identity. Throws InputError if its files are unusable.
[[nodiscard]] Context make_context(const Identity& identity);

}  // namespace tensor::tls
