#include <algorithm>
#include <random>
#include <utility>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include "gateway/http/message.hpp"
#include "gateway/relay/admission.hpp"
#include "gateway/relay/load.hpp"
#include "gateway/relay/replay.hpp"
#include "gateway/relay/routing_table.hpp"

namespace tensor::gateway {
namespace {

using namespace std::chrono_literals;
using topology::TaskState;
using Verdict = Admission::Verdict;

topology::Membership demo() {
  return {.uid = "u",
          .cluster = "demo",
          .ns = "ml",
          .address_pattern = "{job}-{index}.demo.ml.svc:2222",
          .port = 2222,
          .jobs = {{"ps", {.tasks = {{0, "fd00::7", TaskState::Ready, "p-0"}}}},
                   {"worker",
                    {.tasks = {{0, "10.0.0.1", TaskState::Ready, "a-0"},
                               {1, "10.0.0.2", TaskState::Draining, "b-0"},
                               {2, "", TaskState::Starting, "c-0"}}}}}};
}

TEST_CASE("a request is read once it is whole, however it arrives") {
  const std::string text = "PUT /a?x=1&y HTTP/1.1\r\ncontent-LENGTH:  2 \r\n\r\nhi";
  for (std::size_t length = 0; length < text.size(); ++length) {
    CHECK(std::holds_alternative<Incomplete>(parse_request(text.substr(0, length))));
  }
  const auto [request, length] = std::get<Parsed>(parse_request(text + "next"));
  CHECK(length == text.size());
  CHECK(request.target == "/a");
  CHECK(request.query == std::map<std::string, std::string>{{"x", "1"}, {"y", ""}});
  CHECK(request.body == "hi");
  CHECK(request.keep_alive);
  CHECK_FALSE(std::get<Parsed>(parse_request("CONNECT a:1 HTTP/1.0\n\n")).request.keep_alive);
}

TEST_CASE("a bad request is refused") {
  const auto [text, status] = GENERATE(table<std::string, int>({
      {"PRI * HTTP/2.0\r\n\r\n", 400},
      {"GET\r\n\r\n", 400},
      {"\r\n\r\n", 400},
      {"GET /\x01 HTTP/1.1\r\n\r\n", 400},
      {"GET / HTTP/1.1\r\nno colon\r\n\r\n", 400},
      {"PUT / HTTP/1.1\r\nContent-Length: -1\r\n\r\n", 400},
      {"PUT / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n", 400},
      {"PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n", 411},
      {"PUT / HTTP/1.1\r\nContent-Length: 262145\r\n\r\n", 413},
      {"GET / HTTP/1.1\r\nA: " + std::string(max_head_bytes, 'a') + "\r\n\r\n", 431},
  }));
  CHECK(std::get<Response>(parse_request(text)).status == status);
}

TEST_CASE("only a member's own address or IP, with the cluster's port, is a target") {
  const auto [target, incarnation] = GENERATE(table<std::string, std::string>({
      {"worker-0.demo.ml.svc:2222", "a-0"},
      {"WORKER-1.demo.ml.svc:2222", "b-0"},
      {"10.0.0.2:2222", "b-0"},
      {"[fd00::7]:2222", "p-0"},
      {"worker-0.demo.ml.svc:9090", ""},
      {"worker-0.demo.other.svc:2222", ""},
      {"worker-3.demo.ml.svc:2222", ""},
      {"10.0.0.3:2222", ""},
      {"10.0.0.1", ""},
      {":2222", ""},
      {"", ""},
  }));
  CHECK(RoutingTable(demo()).find(target).value_or(Destination{}).task.incarnation == incarnation);
}

TEST_CASE("a freed place goes to the client that holds the fewest") {
  Admission admission(2, 2);
  CHECK(admission.arrive("flood", 1) == Verdict::Admitted);
  CHECK(admission.arrive("flood", 2) == Verdict::Admitted);
  CHECK(admission.arrive("flood", 3) == Verdict::Queued);
  CHECK(admission.arrive("flood", 4) == Verdict::Queued);
  CHECK(admission.arrive("flood", 5) == Verdict::Refused);
  CHECK(admission.arrive("polite", 6) == Verdict::Queued);
  CHECK(admission.over_its_share("polite") == "flood");
  CHECK_FALSE(admission.over_its_share("flood"));
  CHECK(admission.release("flood") == 6);
  CHECK_FALSE(admission.over_its_share("polite"));
  admission.leave_queue("flood", 3);
  CHECK(admission.release("polite") == 4);
  CHECK_FALSE(admission.release("flood"));
  CHECK(admission.held() == 1);
}

TEST_CASE("clients that hold the same take turns") {
  Admission admission(1, 5);
  admission.arrive("a", 1);
  for (const int ticket : {2, 3}) admission.arrive("a", ticket);
  for (const int ticket : {4, 5}) admission.arrive("b", ticket);
  CHECK(admission.release("a") == 2);
  CHECK(admission.release("a") == 4);
  CHECK(admission.release("b") == 3);
  CHECK(admission.release("a") == 5);
}

TEST_CASE("admission keeps its limits and its fairness in random histories") {
  const unsigned seed = GENERATE(range(0U, 50U));
  CAPTURE(seed);
  std::mt19937 random(seed);
  const std::size_t places = 1 + random() % 6;
  const std::size_t limit = random() % 4;
  Admission admission(places, limit);
  std::map<std::string, std::size_t> held;
  std::map<Admission::Ticket, std::string> waiting;
  for (Admission::Ticket ticket = 0; ticket < 300; ++ticket) {
    const auto client = std::to_string(random() % 4);
    if (random() % 2 == 0) {
      const auto queued =
          std::ranges::count_if(waiting, [&](auto& w) { return w.second == client; });
      const auto want = admission.held() < places      ? Verdict::Admitted
                        : std::cmp_less(queued, limit) ? Verdict::Queued
                                                       : Verdict::Refused;
      REQUIRE(admission.arrive(client, ticket) == want);
      if (want == Verdict::Admitted) ++held[client];
      if (want == Verdict::Queued) waiting[ticket] = client;
    } else if (held[client] > 0) {
      --held[client];
      const auto next = admission.release(client);
      REQUIRE(next.has_value() == !waiting.empty());
      if (!next) continue;
      const auto winner = waiting.at(*next);
      for (const auto& [other, name] : waiting) {
        REQUIRE((name == winner ? other >= *next : held[name] >= held[winner]));
      }
      ++held[winner];
      waiting.erase(*next);
    }
    REQUIRE(admission.held() <= places);
    REQUIRE(admission.queued() == waiting.size());
  }
}

TEST_CASE("a replay gives back exactly the stream's tail") {
  const unsigned seed = GENERATE(range(0U, 20U));
  CAPTURE(seed);
  std::mt19937 random(seed);
  const std::size_t capacity = 1 + random() % 30;
  Replay replay(capacity);
  std::string stream;
  for (int step = 0; step < 20; ++step) {
    for (std::size_t offset = 0; offset <= stream.size() + 1; ++offset) {
      const bool kept = offset <= stream.size() && stream.size() - offset <= capacity;
      REQUIRE(replay.since(offset) == (kept ? std::optional(stream.substr(offset)) : std::nullopt));
    }
    std::string chunk(random() % 50, 0);
    for (char& byte : chunk) byte = static_cast<char>(random());
    replay.append(chunk);
    stream += chunk;
  }
}

TEST_CASE("load is summed, and a task released, over the reports that have not expired") {
  const Monotonic::time_point start;
  const auto parse = [&](const char* text, Monotonic::time_point at) {
    return std::get<Report>(parse_report(text, demo(), at));
  };
  const auto old = parse(R"({"pending":{"worker":5},"released":[["worker",1,"older"]]})", start);
  const auto fresh =
      parse(R"({"pending":{"worker":7,"x":1},"released":[["worker",1,"b-0"],["worker",0,"a-0"]]})",
            start + 10s);
  const auto at = [&](auto elapsed) {
    return load_json(total_load({&old, &fresh}, demo(), start + elapsed), "u");
  };
  CHECK(at(12s) == R"({"pendingTasks":{"ps":0,"worker":12},"released":{},"uid":"u"})");
  CHECK(at(16s) ==
        R"({"pendingTasks":{"ps":0,"worker":7},"released":{"worker":[[1,"b-0"]]},"uid":"u"})");
  CHECK(at(26s) ==
        R"({"pendingTasks":{"ps":0,"worker":0},"released":{"worker":[[1,"b-0"]]},"uid":"u"})");
}

TEST_CASE("a bad report is refused with its field") {
  const auto [text, word] = GENERATE(table<std::string, std::string>({
      {"{", "JSON object"},
      {std::string(100'000, '[') + std::string(100'000, ']'), "JSON object"},
      {R"({"released":[]})", "`pending`"},
      {R"({"pending":{"worker":-1},"released":[]})", "`pending`"},
      {R"({"pending":{"worker":1e30},"released":[]})", "`pending`"},
      {R"({"pending":{},"released":[["worker"]]})", "`released`"},
  }));
  CHECK(std::get<std::string>(parse_report(text, demo(), {})).find(word) != std::string::npos);
}

}  // namespace
}  // namespace tensor::gateway
