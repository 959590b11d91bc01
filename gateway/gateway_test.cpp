// Tests the whole gateway over real sockets on loopback. They play both clients and tasks.

#include "gateway/gateway.hpp"

#include <algorithm>
#include <future>
#include <random>
#include <set>
#include <thread>
#include <utility>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "gateway/relay/close_context.hpp"
#include "gateway/testing/wire.hpp"

namespace tensor::gateway {
namespace {

using namespace std::chrono_literals;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;
using topology::TaskState;

std::string number_after(const std::string& label, const std::string& text) {
  const auto at = text.find(label);
  REQUIRE(at != std::string::npos);
  return std::to_string(std::stoull(text.substr(at + label.size())));
}

struct Rig {
  explicit Rig(Options options = {.warm_up = 0s}) : gateway(on_loopback(std::move(options))) {
    publish(TaskState::Ready);
    thread = std::jthread([this] { gateway.run(); });
  }
  ~Rig() { gateway.stop(); }

  static Options on_loopback(Options options) {
    options.pod_ip = options.listen_address = "127.0.0.1";
    options.port = options.metrics_port = 0;
    return options;
  }
  void publish(TaskState state, const std::string& incarnation = "a-0") {
    gateway.set_membership(
        {.uid = "u",
         .generation = ++generation,
         .address_pattern = "{job}-{index}.demo.ml.svc:2222",
         .port = task.port(),
         .jobs = {{"worker", {.tasks = {{0, "127.0.0.1", state, incarnation}}}}}});
  }
  [[nodiscard]] Wire request(const std::string& line, const std::string& header = "",
                             const std::string& body = "") const {
    auto wire = Wire::to(gateway.port());
    wire.send(line + " HTTP/1.1\r\n" + (header.empty() ? "" : header + "\r\n") +
              "Content-Length: " + std::to_string(body.size()) + "\r\n\r\n" + body);
    return wire;
  }
  [[nodiscard]] Wire connect(const std::string& header = "") const {
    return request("CONNECT worker-0.demo.ml.svc:2222", header);
  }
  [[nodiscard]] std::pair<Wire, Wire> tunnel(const std::string& header = "") const {
    auto client = connect(header);
    REQUIRE_THAT(client.response(), StartsWith("HTTP/1.1 200"));
    return {std::move(client), task.accept()};
  }
  [[nodiscard]] std::string load() const {
    const auto wire = Wire::to(gateway.metrics_port());
    wire.send("GET /v1/load HTTP/1.0\r\n\r\n");
    return wire.response();
  }
  void await_metric(const std::string& line) const {
    const auto deadline = std::chrono::steady_clock::now() + 20s;
    while (request("GET /metrics").response().find("\n" + line + "\n") == std::string::npos) {
      if (std::chrono::steady_clock::now() > deadline) FAIL("never saw " << line);
      std::this_thread::sleep_for(5ms);
    }
  }

  Wire task = Wire::listening();
  Gateway gateway;
  int generation = 0;
  std::jthread thread;
};

TEST_CASE("a tunnel carries early bytes, and an answer after the client's last") {
  const Rig rig;
  const auto client = Wire::to(rig.gateway.port());
  client.send("CONNECT worker-0.demo.ml.svc:2222 HTTP/1.0\r\n\r\nearly");
  client.finish_sending();
  auto task = rig.task.accept();
  CHECK(task.read(100) == "early");
  task.send("late");
  task.close();
  CHECK(client.read(100) == "HTTP/1.1 200 OK\r\n\r\nlate");
  rig.await_metric("tensor_gateway_connections 0");
}

TEST_CASE("a stranger is forbidden, and a dead member is a bad gateway") {
  Rig rig;
  const auto itself = "CONNECT 127.0.0.1:" + std::to_string(rig.gateway.metrics_port());
  CHECK_THAT(rig.request(itself).response(), StartsWith("HTTP/1.1 403"));
  rig.task.close();
  CHECK_THAT(rig.connect().response(), StartsWith("HTTP/1.1 502"));
  rig.await_metric("tensor_gateway_connections 0");
}

TEST_CASE("a tunnel outlasts its task's drain, but not its restart") {
  Rig rig;
  const auto [client, task] = rig.tunnel();
  rig.publish(TaskState::Draining);
  CHECK_THAT(rig.request("GET /v1/membership?after=1").response(), ContainsSubstring("Draining"));
  task.send("x");
  CHECK(client.read(1) == "x");
  rig.publish(TaskState::Ready, "a-1");
  CHECK(client.read(1).empty());
}

TEST_CASE("past the limit callers queue, past the queue they are refused, and none starves") {
  const Rig rig({.max_connections = 2, .queue_length_limit = 1});
  const std::string flood = "Proxy-Authorization: Basic Zmxvb2Q=";
  const auto quiet = rig.tunnel(flood);
  auto active = rig.tunnel(flood);
  auto quitter = rig.connect(flood);
  rig.await_metric("tensor_gateway_queued_connections 1");
  quitter.close();
  rig.await_metric("tensor_gateway_queued_connections 0");
  const auto queued = rig.connect(flood);
  rig.await_metric("tensor_gateway_queued_connections 1");
  CHECK_THAT(rig.connect(flood).response(), StartsWith("HTTP/1.1 503"));

  const auto polite = rig.tunnel();
  CHECK(quiet.first.read(1).empty());
  active.second.send("x");
  CHECK(active.first.read(1) == "x");
  active.second.close();
  CHECK_THAT(queued.response(), StartsWith("HTTP/1.1 200"));
}

TEST_CASE("a slow reader holds the sender back, and loses nothing") {
  const Rig rig;
  const auto [client, task] = rig.tunnel();
  constexpr std::size_t far_past_socket_buffers = 256U << 20U;
  const auto sent = task.fill(far_past_socket_buffers);
  CHECK(sent < far_past_socket_buffers);
  CHECK_THAT(rig.request("GET /v1/membership").response(), StartsWith("HTTP/1.1 200"));
  task.finish_sending();
  CHECK(client.read(sent + 1).size() == sent);
}

TEST_CASE("bulk data arrives whole both ways, and never in another tunnel") {
  const Rig rig;
  std::mt19937 random(1);
  const auto [client, task] = rig.tunnel();
  for (int round = 0; round < 8; ++round) {
    // Another tunnel is blocked meanwhile, and then cut with its bytes under way.
    auto [other_client, other_task] = rig.tunnel();
    CHECK(other_task.fill(64U << 20U) > 0);
    other_client.close();

    std::string bytes((8U << 20U) + random() % 1000, 0);
    std::ranges::generate(bytes, [&] { return static_cast<char>(random()); });
    const auto& sender = round % 2 == 0 ? client : task;
    const auto& receiver = round % 2 == 0 ? task : client;
    auto sent = std::async(std::launch::async, [&] { return sender.try_send(bytes); });
    CHECK((receiver.read(bytes.size()) == bytes));
    CHECK(sent.get());
  }
}

TEST_CASE("a request's head is limited in time and size") {
  const Rig rig({.request_timeout = 500ms});
  const auto slow = Wire::to(rig.gateway.port());
  slow.send("GET /v1/mem");
  CHECK_THAT(slow.response(), StartsWith("HTTP/1.1 408"));
  CHECK(slow.read(1).empty());
  CHECK_THAT(rig.request("GET /", "A: " + std::string(50'000, 'a')).response(),
             StartsWith("HTTP/1.1 431"));
}

TEST_CASE("a stale watch fails the health check, once no tunnel would be cut") {
  std::atomic<bool> stale = false;
  const Rig rig({.is_stale = [&] { return stale.load(); }});
  const auto health = [&] {
    const auto wire = Wire::to(rig.gateway.metrics_port());
    wire.send("GET /healthz HTTP/1.0\r\n\r\n");
    return wire.response();
  };
  CHECK_THAT(health(), StartsWith("HTTP/1.1 200"));
  stale = true;
  CHECK_THAT(health(), StartsWith("HTTP/1.1 503"));
  const auto tunnel = rig.tunnel();
  CHECK_THAT(health(), StartsWith("HTTP/1.1 200"));
}

TEST_CASE("membership can be waited for, on one connection") {
  Rig rig;
  const auto wire = rig.request("GET /v1/membership?after=1&timeout=0");
  CHECK_THAT(wire.response(), ContainsSubstring(R"("generation":1)"));
  wire.send("GET /v1/membership?after=1 HTTP/1.1\r\n\r\n");
  CHECK_THAT(rig.request("GET /v1/membership?after=x").response(), ContainsSubstring("`after`"));
  rig.publish(TaskState::Draining);
  CHECK_THAT(wire.response(), ContainsSubstring(R"("generation":2)"));
}

TEST_CASE("the operator sees no load before clients can have come back") {
  CHECK_THAT(Rig({.warm_up = 1h}).load(), StartsWith("HTTP/1.1 503"));
}

TEST_CASE("a held read of the load ends when work comes, or when its time is up") {
  const Rig rig;
  const auto request = [&](const std::string& milliseconds) {
    auto wire = Wire::to(rig.gateway.metrics_port());
    wire.send("GET /v1/load?hold=" + milliseconds + " HTTP/1.0\r\n\r\n");
    return wire;
  };
  const auto report = [&](const std::string& count) {
    const auto body = R"({"released":[],"pending":{"worker":)" + count + "}}";
    CHECK_THAT(rig.request("PUT /v1/clients/a", "", body).response(), StartsWith("HTTP/1.1 200"));
  };
  const auto held = request("60000");
  CHECK_THAT(request("50").response(), ContainsSubstring(R"({"worker":0})"));
  report("0");
  report("3");
  CHECK_THAT(held.response(), ContainsSubstring(R"({"worker":3})"));
  CHECK_THAT(request("60000").response(), ContainsSubstring(R"({"worker":3})"));
}

TEST_CASE("a draining task is released once each client has let go of it, or left") {
  Rig rig;
  rig.publish(TaskState::Draining);
  for (const auto& [client, released] : {std::pair{"a", R"(["worker",0,"a-0"])"}, {"b", ""}}) {
    const auto body = R"({"pending":{"worker":2},"released":[)" + std::string(released) + "]}";
    CHECK_THAT(rig.request("PUT /v1/clients/" + std::string(client), "", body).response(),
               StartsWith("HTTP/1.1 200"));
  }
  CHECK_THAT(rig.load(), ContainsSubstring(R"({"worker":4},"released":{})"));
  CHECK_THAT(rig.request("DELETE /v1/clients/b").response(), StartsWith("HTTP/1.1 200"));
  CHECK_THAT(rig.load(), ContainsSubstring(R"({"worker":2},"released":{"worker":[[0,"a-0"]]})"));
}

TEST_CASE("a client is leased a port only once it is no longer pure") {
  const Rig rig;
  const auto report = [&](const std::string& pure) {
    const auto body = R"({"pending":{"worker":2},"released":[],"pure":)" + pure + "}";
    return rig.request("PUT /v1/clients/a", "", body).response();
  };
  CHECK_THAT(report("true"), StartsWith("HTTP/1.1 200") && !ContainsSubstring("address"));
  CHECK_THAT(rig.load(), ContainsSubstring(R"({"worker":2})"));
  CHECK_THAT(report("false"), ContainsSubstring(R"({"address":"127.0.0.1:)"));
}

TEST_CASE("tasks are told to free what a dead client held, but not what a silent one holds") {
  const Rig rig({.request_timeout = 1s});
  const auto report = [&](const std::string& context) {
    const auto body = R"({"pending":{},"released":[],"context":)" + context + "}";
    return rig.request("PUT /v1/clients/client" + context, "", body);
  };
  auto silent = report("1");
  CHECK_THAT(silent.response(), StartsWith("HTTP/1.1 200"));
  CHECK(silent.read(1).empty());
  silent.close();
  // One dies between two reports, and one before its answer. Neither is waiting for callers.
  CHECK_THAT(report("2").response(), StartsWith("HTTP/1.1 200"));
  report("3").close();
  std::set<std::string> calls;
  for (int dead = 0; dead < 2; ++dead) {
    calls.insert(rig.task.accept().read(close_context_call(0).size()));
  }
  CHECK(calls == std::set{close_context_call(2), close_context_call(3)});
  CHECK_THAT(rig.request("GET /v1/clients/client1/callers?timeout=0").response(),
             StartsWith("HTTP/1.1 200"));
}

TEST_CASE("a resumable tunnel repeats what a cut swallowed") {
  const Rig rig;
  auto first = rig.connect("Tensor-Client: a");
  const auto id = number_after("Tensor-Tunnel: ", first.response());
  const auto task = rig.task.accept();
  first.send("abc");
  CHECK(task.read(3) == "abc");
  task.send("12345");
  CHECK(first.read(2) == "12");
  first.close();
  task.send("6");

  CHECK_THAT(rig.request("POST /v1/clients/b/tunnels/" + id).response(),
             StartsWith("HTTP/1.1 404"));
  const auto second = rig.request("POST /v1/clients/a/tunnels/" + id + "?received=2");
  CHECK(number_after("Tensor-Received: ", second.response()) == "3");
  CHECK(second.read(4) == "3456");
  second.send("d");
  CHECK(task.read(1) == "d");

  const std::string beyond_the_replay(1U << 19U, 'x');
  for (int round = 0; round < 3; ++round) {
    task.send(beyond_the_replay);
    CHECK(second.read(beyond_the_replay.size()).size() == beyond_the_replay.size());
  }
  CHECK_THAT(rig.request("POST /v1/clients/a/tunnels/" + id + "?received=6").response(),
             StartsWith("HTTP/1.1 410"));
  CHECK(task.read(1).empty());
}

TEST_CASE("tasks reach each client at its own port") {
  const Rig rig;
  std::map<std::string, int> ports;
  for (const std::string client : {"a", "b"}) {
    const auto lease =
        rig.request("PUT /v1/clients/" + client, "", R"({"pending":{},"released":[]})");
    ports[client] = std::stoi(number_after("127.0.0.1:", lease.response()));
  }
  for (const auto& [client, port] : ports) {
    const auto path = "/v1/clients/" + client;
    const auto callers = rig.request("GET " + path + "/callers");
    const auto task = Wire::to(port);
    task.send(client);
    const auto wire =
        rig.request("POST " + path + "/tunnels/" + number_after("[", callers.response()));
    CHECK_THAT(wire.response(), StartsWith("HTTP/1.1 200"));
    CHECK(wire.read(1) == client);
    wire.send("!");
    CHECK(task.read(1) == "!");
    CHECK_THAT(rig.request("DELETE " + path).response(), StartsWith("HTTP/1.1 200"));
    CHECK(task.read(1).empty());
  }
}

}  // namespace
}  // namespace tensor::gateway
