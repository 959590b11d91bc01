// Client speaks to etcd's JSON gateway. It stays with one endpoint until that fails, and then tries
// each of the others. It is not thread-safe, and a failure throws std::runtime_error.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "lib/http/connection.hpp"
#include "lib/support/json_fwd.hpp"

namespace tensor::etcd {

struct Entry {
  std::string value;
  std::int64_t lease = 0;
  std::int64_t revision = 0;  // The revision of its last change.
};
using Entries = std::map<std::string, Entry>;

struct Write {
  std::string key;
  std::optional<std::string> value;  // Without one, the key is deleted.
  std::int64_t revision = 0;         // The key must still have this one; 0 means that it is absent.
  bool operator==(const Write&) const = default;
};

// Names folders of mounted Secrets, which are read anew for each connection. Either may be empty.
struct Credentials {
  std::string certificate_folder;  // This holds ca.crt, tls.crt and tls.key.
  std::string login_folder;        // This holds username and password.
};

class Client {
 public:
  Client(std::vector<http::Url> endpoints, Credentials credentials);

  // Returns the keys in a folder, whose name ends in a slash.
  [[nodiscard]] Entries list(const std::string& folder);
  // Makes the writes. Returns false, perhaps after some, if a key has changed since it was read.
  bool write(const std::vector<Write>& writes, std::int64_t lease);

  [[nodiscard]] std::int64_t grant_lease(Seconds lifetime);
  // Renews a lease. Returns false if it has expired.
  [[nodiscard]] bool keep_alive(std::int64_t lease);

 private:
  Json call(const std::string& method, const Json& body);
  Json call_current(const std::string& method, const Json& body);
  void connect();
  Json post(const std::string& method, const Json& body);

  std::vector<http::Url> endpoints_;
  Credentials credentials_;
  std::string token_;
  std::size_t current_ = 0;
  std::unique_ptr<http::Connection> connection_;
};

}  // namespace tensor::etcd
