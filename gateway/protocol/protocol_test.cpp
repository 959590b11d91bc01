// Replays the golden messages of messages.json against the real gateway, on loopback.

#include <filesystem>
#include <fstream>
#include <list>
#include <thread>

#include <absl/strings/str_replace.h>

#include "gateway/gateway.hpp"
#include "gateway/testing/wire.hpp"
#include "lib/http/connection.hpp"
#include "lib/support/files.hpp"
#include "lib/support/json.hpp"
#include "lib/support/text.hpp"
#include "lib/tls/authority.hpp"

namespace tensor::gateway {
namespace {

Json golden() {
  const auto path = std::filesystem::path(__FILE__).replace_filename("messages.json");
  return parse_json(read_text(path, 1U << 20U));
}

std::string as_text(const Json& value) {
  return value.is_string() ? value.get<std::string>() : dump(value);
}

Json as_body(const std::string& text) {
  const auto json = parse_json(text);
  return json.is_structured() ? json : Json(text);
}

// Puts a response in the form of the golden ones, which leave out HTTP's own headers.
Json as_message(const std::string& text) {
  REQUIRE(text.starts_with("HTTP/1.1 "));
  Json message{{"status", std::stoi(text.substr(9))}};
  const auto head_end = text.find("\r\n\r\n");
  for (const auto& line : split(text.substr(0, head_end), '\n')) {
    const auto colon = line.find(':');
    if (line.starts_with("Content-Length")) message["body"] = as_body(text.substr(head_end + 4));
    if (line.starts_with("Tensor-")) {
      message["headers"][line.substr(0, colon)] = std::string(trim(line.substr(colon + 1)));
    }
  }
  return message;
}

// Runs a gateway on the golden membership, and checks one conversation against it.
class Conversation {
 public:
  explicit Conversation(const std::string& tls_folder = "")
      : gateway({.pod_ip = "127.0.0.1",
                 .listen_address = "127.0.0.1",
                 .tls_folder = tls_folder,
                 .port = 0,
                 .metrics_port = 0,
                 .warm_up = {}}) {
    auto membership = topology::parse_membership(dump(golden()["membership"])).value();
    membership.port = task_.port();
    if (!tls_folder.empty()) membership.federation = topology::Federation{"shared", "east"};
    gateway.set_membership(membership);
    loop_ = std::jthread([this] { gateway.run(); });
  }
  ~Conversation() { gateway.stop(); }

  Json send(const Json& step) {
    if (const auto address = real(text_at(step, {"given", "taskDials"})); !address.empty()) {
      wires_.push_back(Wire::to(std::stoi(address.substr(address.find(':') + 1))));
    }
    const auto& request = step["request"];
    auto text = text_at(request, {"method"}) + " " + real(request["target"]) + " HTTP/1.1\r\n";
    for (const auto& [name, value] : members_at(request, {"headers"})) {
      text += name + ": " + as_text(value) + "\r\n";
    }
    const auto body = request.contains("body") ? as_text(request["body"]) : "";
    const bool to_metrics = text_at(request, {"port"}) == "metrics";
    auto& wire =
        wires_.emplace_back(Wire::to(to_metrics ? gateway.metrics_port() : gateway.port()));
    wire.send(text + "Content-Length: " + std::to_string(body.size()) + "\r\n\r\n" + body);
    return as_message(wire.response());
  }

  void check(const Json& step, Json response) {
    INFO(text_at(step, {"name"}) << " got " << dump(response));
    for (const auto& path : items_at(step, {"varies"})) {
      const Json::json_pointer pointer(as_text(path));
      const auto& example = step["response"].at(pointer);
      REQUIRE(response.at(pointer).type() == example.type());
      real_values_[as_text(example)] = as_text(std::exchange(response[pointer], example));
    }
    CHECK(response == step["response"]);
  }

  Gateway gateway;

 private:
  // Replaces each example of a value that varies with what the gateway really sent.
  [[nodiscard]] std::string real(const std::string& text) const {
    return absl::StrReplaceAll(text, real_values_);
  }

  Wire task_ = Wire::listening();
  std::list<Wire> wires_;
  std::map<std::string, std::string> real_values_;
  std::jthread loop_;
};

TEST_CASE("the gateway gives the golden responses to clients and to the operator") {
  const auto conversations = golden()["conversations"];
  REQUIRE_FALSE(conversations.empty());
  for (const auto& steps : conversations) {
    Conversation conversation;
    for (const auto& step : steps) conversation.check(step, conversation.send(step));
  }
}

TEST_CASE("the gateway gives the golden responses to another site") {
  const tls::Terms terms{"demo", {"demo"}, wall_time(), std::chrono::hours(1)};
  const auto identity =
      tls::issue(tls::make_authority({"CA", {}, terms.now, terms.lifetime}), terms);
  std::string folder = std::filesystem::temp_directory_path() / "protocol-test-XXXXXX";
  REQUIRE(mkdtemp(folder.data()) != nullptr);
  std::ofstream(folder + "/" + tls::ca_file) << identity.ca;
  std::ofstream(folder + "/" + tls::certificate_file) << identity.certificate;
  std::ofstream(folder + "/" + tls::key_file) << identity.key;
  Conversation conversation(folder);
  std::filesystem::remove_all(folder);  // The gateway keeps its last usable certificate.

  http::Connection peer(
      {.url = {.tls = true, .host = "127.0.0.1", .port = conversation.gateway.port()},
       .ca_pem = identity.ca,
       .certificate_pem = identity.certificate,
       .key_pem = identity.key,
       .any_name = true});
  const auto steps = golden()["federation"]["conversation"];
  REQUIRE_FALSE(steps.empty());
  for (const auto& step : steps) {
    const auto response = peer.send({.method = text_at(step, {"request", "method"}),
                                     .target = text_at(step, {"request", "target"}),
                                     .body = dump(step["request"]["body"])});
    conversation.check(step, {{"status", response.status}, {"body", as_body(response.body)}});
  }
}

}  // namespace
}  // namespace tensor::gateway
