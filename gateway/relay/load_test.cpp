#include "gateway/relay/load.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "gateway/testing/demo.hpp"

namespace tensor::gateway {
namespace {

using namespace std::chrono_literals;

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
