// The client against a server that misbehaves on request. tests/pods uses the real one.

#include <atomic>
#include <future>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <httplib.h>

#include "lib/kube/informer.hpp"

namespace tensor::kube {
namespace {

using Catch::Matchers::ContainsSubstring;

class FaultyServer {
 public:
  using Handler = std::function<void(int nth, const httplib::Request&, httplib::Response&)>;

  explicit FaultyServer(const Handler& handler) {
    const auto counted = [this, handler](const auto& request, auto& response) {
      handler(++requests, request, response);
    };
    server_.Get(".*", counted).Post(".*", counted).set_keep_alive_max_count(1);
    server_.set_keep_alive_timeout(3600);
    config.endpoint.url = {.host = "127.0.0.1", .port = server_.bind_to_any_port("127.0.0.1")};
    thread_ = std::jthread([this] { server_.listen_after_bind(); });
    server_.wait_until_ready();
  }
  ~FaultyServer() { server_.stop(); }

  Config config;
  std::atomic<int> requests = 0;

 private:
  httplib::Server server_;
  std::jthread thread_;
};

TEST_CASE("a reply with Retry-After is retried, ten times at most") {
  FaultyServer server([](int, const auto&, auto& response) {
    response.status = 429;
    response.set_header("Retry-After", "0");
    response.body = R"({"message": "slow down"})";
  });
  CHECK_THROWS_WITH(Client(server.config).create("/things", Json::object()), "slow down");
  CHECK(server.requests == 11);
}

TEST_CASE("half a reply is an error, not an empty object") {
  FaultyServer server([](int, const auto&, auto& response) { response.body = R"({"items": [)"; });
  CHECK_THROWS_WITH(Client(server.config).get("/things"), ContainsSubstring("not whole"));
}

TEST_CASE("without leave to write, reads go out and writes do not") {
  FaultyServer server([](int, const auto&, auto& response) { response.body = "{}"; });
  // The refusal must come at once, and not when either side has tired of waiting.
  Client client(server.config, {.timeout = Seconds(3600), .may_write = [] { return false; }});
  CHECK_THROWS_WITH(client.create("/things", Json::object()), ContainsSubstring("Lease"));
  CHECK(client.get("/things").empty());
  CHECK(server.requests == 1);
}

TEST_CASE("a proxy's CONNECT carries nothing of the request") {
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  REQUIRE((bind(listener, generic, size) | listen(listener, 1) |
           getsockname(listener, generic, &size)) == 0);
  auto heard = std::async(std::launch::async, [&] {
    const int caller = accept(listener, nullptr, nullptr);
    std::string text(4096, ' ');
    text.resize(std::max<ssize_t>(0, recv(caller, text.data(), text.size(), 0)));
    close(caller);
    return text;
  });
  http::Connection connection(
      {.url = {.tls = true, .host = "api.test", .port = 443},
       .proxy = http::Url{.host = "127.0.0.1", .port = ntohs(address.sin_port)}});
  CHECK_THROWS(connection.send({.method = "POST", .target = "/", .body = "secret"}));
  CHECK_THAT(heard.get(),
             ContainsSubstring("CONNECT api.test:443") && !ContainsSubstring("secret"));
  close(listener);
}

TEST_CASE("an informer pages, resumes from a bookmark, and lists again after a 410") {
  struct Thing {
    Meta meta;
  };
  const auto thing = [](const std::string& name, const std::string& version) {
    return R"({"metadata":{"namespace":"ns","name":")" + name + R"(","resourceVersion":")" +
           version + R"("}})";
  };
  const std::vector<std::pair<std::string, std::string>> script{
      {"limit=", R"({"metadata":{"resourceVersion":"5","continue":"x+y"},"items":[]})"},
      {"continue=x%2By",
       R"({"metadata":{"resourceVersion":"5"},"items":[)" + thing("a", "1") + "]}"},
      {"resourceVersion=5", R"({"type":"BOOKMARK","object":)" + thing("", "7") + "}\n{\"type\":"},
      {"resourceVersion=7", "{\"type\":\"ERROR\",\"object\":{\"code\":410}}\n"},
      {"limit=", R"({"metadata":{"resourceVersion":"9"},"items":[)" + thing("b", "8") + "]}"},
  };
  FaultyServer server([&](std::size_t nth, const auto& request, auto& response) {
    if (nth > script.size()) return;
    const auto& [expected, body] = script[nth - 1];
    if (request.target.find(expected) != std::string::npos) response.body = body;
  });
  Client client(server.config);
  std::vector<std::string> changes;
  std::promise<void> done;
  Informer<Thing> informer(client, pods, {}, {},
                           [](const Json& json) { return Thing{parse_meta(json)}; });
  informer.on_change([&](const Thing& changed) {
    changes.push_back(changed.meta.key.name);
    if (changes.size() == 3) done.set_value();
  });
  informer.start();
  REQUIRE(done.get_future().wait_for(Seconds(60)) == std::future_status::ready);
  CHECK(changes == std::vector<std::string>{"a", "a", "b"});
  CHECK_FALSE(informer.get({"ns", "a"}));
}

}  // namespace
}  // namespace tensor::kube
