#include "lib/etcd/client.hpp"

#include "lib/support/files.hpp"
#include "lib/support/json.hpp"
#include "lib/support/text.hpp"
#include "lib/tls/identity.hpp"

namespace tensor::etcd {
namespace {

constexpr Seconds call_timeout{2};
constexpr std::size_t max_transaction_writes = 128;  // This is etcd's default limit.
constexpr std::size_t max_reply_bytes = 16U << 20U;

struct Refusal : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Reads a 64-bit number, which etcd's JSON gateway writes as text, and leaves out if it is 0.
std::int64_t number_at(const Json& json, JsonPath path) {
  return parse_integer(text_at(json, path)).value_or(0);
}

}  // namespace

Client::Client(std::vector<http::Url> endpoints, Credentials credentials)
    : endpoints_(std::move(endpoints)), credentials_(std::move(credentials)) {}

Entries Client::list(const std::string& folder) {
  auto end = folder;
  ++end.back();
  const auto reply =
      call("kv/range", {{"key", base64_encode(folder)}, {"range_end", base64_encode(end)}});
  Entries entries;
  for (const auto& item : items_at(reply, {"kvs"})) {
    const auto bytes = [&](const char* field) {
      return base64_decode(text_at(item, {field})).value_or("");
    };
    entries[bytes("key")] = {bytes("value"), number_at(item, {"lease"}),
                             number_at(item, {"mod_revision"})};
  }
  return entries;
}

bool Client::write(const std::vector<Write>& writes, std::int64_t lease) {
  Json transaction;
  for (const auto& each : writes) {
    const auto key = base64_encode(each.key);
    transaction["compare"].push_back({{"key", key},
                                      {"target", "MOD"},
                                      {"result", "EQUAL"},
                                      {"mod_revision", std::to_string(each.revision)}});
    auto& operation = transaction["success"].emplace_back();
    if (each.value) {
      operation["request_put"] = {
          {"key", key}, {"value", base64_encode(*each.value)}, {"lease", std::to_string(lease)}};
    } else {
      operation["request_delete_range"]["key"] = key;
    }
    if (&each != &writes.back() && transaction["success"].size() < max_transaction_writes) continue;
    if (!flag_at(call("kv/txn", std::exchange(transaction, {})), {"succeeded"})) return false;
  }
  return true;
}

std::int64_t Client::grant_lease(Seconds lifetime) {
  return number_at(call("lease/grant", {{"TTL", lifetime.count()}}), {"ID"});
}

bool Client::keep_alive(std::int64_t lease) {
  return number_at(call("lease/keepalive", {{"ID", std::to_string(lease)}}), {"result", "TTL"}) > 0;
}

Json Client::call(const std::string& method, const Json& body) {
  std::map<std::size_t, std::string> failures;  // Their order must not vary, as status shows them.
  while (failures.size() < endpoints_.size()) {
    try {
      return call_current(method, body);
    } catch (const std::runtime_error& error) {
      failures[current_] = error.what();
      connection_.reset();
      current_ = (current_ + 1) % endpoints_.size();
    }
  }
  std::string message;
  for (const auto& [place, failure] : failures) message += (place == 0 ? "" : "; ") + failure;
  throw std::runtime_error(message);
}

Json Client::call_current(const std::string& method, const Json& body) {
  if (connection_) {
    try {
      return post(method, body);
    } catch (const Refusal&) {
      // A token ends with its time, with a restart of etcd, and with any change to etcd's users.
      if (token_.empty()) throw;
    }
  }
  connect();
  return post(method, body);
}

void Client::connect() {
  const auto& [certificates, login] = credentials_;
  const auto [ca, certificate, key] =
      certificates.empty() ? tls::Identity() : tls::read_identity(certificates);
  connection_ = std::make_unique<http::Connection>(
      http::Endpoint{endpoints_[current_], ca, certificate, key});
  token_.clear();
  if (login.empty()) return;
  // `echo` ends a file with a line break, which etcdctl does not count either.
  const auto read = [&](const char* file) {
    const auto text = read_text(login + "/" + file, max_reply_bytes);
    return text.substr(0, text.find_first_of("\r\n"));
  };
  const Json who{{"name", read("username")}, {"password", read("password")}};
  token_ = text_at(post("auth/authenticate", who), {"token"});
}

Json Client::post(const std::string& method, const Json& body) {
  const auto& url = endpoints_[current_];
  std::map<std::string, std::string> headers{{"Content-Type", "application/json"}};
  if (!token_.empty()) headers["Authorization"] = token_;
  const auto response = connection_->send({.method = "POST",
                                           .target = "/v3/" + method,
                                           .headers = std::move(headers),
                                           .body = dump(body),
                                           .timeout = call_timeout,
                                           .max_body_bytes = max_reply_bytes});
  auto reply = parse_json(response.body);
  if (response.status == 200 && (reply.contains("header") || reply.contains("result"))) {
    return reply;
  }
  throw Refusal(host_port(url.host, url.port) + " answered " + std::to_string(response.status) +
                ": " + head(text_at(reply, {"message"}, trim(response.body)), 200));
}

}  // namespace tensor::etcd
