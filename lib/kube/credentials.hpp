// Credentials gives the Client its token or certificate, and reads a token file or runs an exec
// plugin again when they expire. It is thread-safe.
#pragma once

#include <mutex>
#include <string>

#include "lib/kube/config.hpp"

namespace tensor::kube {

struct Identity {
  std::string token;
  std::string certificate_pem;
  std::string key_pem;
  bool operator==(const Identity&) const = default;
};

class Credentials {
 public:
  explicit Credentials(Config config) : config_(std::move(config)) {}

  // Returns the credentials to send now. Throws InputError if there are none to be had.
  Identity current();
  // Notes that the server answered 401 to `identity`, so that it is renewed.
  void reject(const Identity& identity);

 private:
  void renew();

  Config config_;
  std::mutex mutex_;
  Identity identity_;
  Time expires_;
};

}  // namespace tensor::kube
