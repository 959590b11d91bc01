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

// Keeps a token file or an exec plugin's answer fresh. Thread-safe.
class Credentials {
 public:
  explicit Credentials(Config config) : config_(std::move(config)) {}

  // Throws InputError if there are none to be had.
  Identity current();
  // The server refused `identity`.
  void reject(const Identity& identity);

 private:
  void renew();

  Config config_;
  std::mutex mutex_;
  Identity identity_;
  Time expires_;
};

}  // namespace tensor::kube
