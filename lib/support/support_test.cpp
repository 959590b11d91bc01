#include <random>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "lib/support/files.hpp"
#include "lib/support/hash.hpp"
#include "lib/support/prometheus.hpp"
#include "lib/support/text.hpp"
#include "lib/support/yaml.hpp"

namespace tensor {
namespace {

using namespace std::string_literals;
using Catch::Matchers::ContainsSubstring;

TEST_CASE("times are read as RFC 3339") {
  const Time noon(Seconds(1'709'208'000));
  CHECK(parse_time("2024-02-29T12:00:00Z") == noon);
  CHECK(parse_time("2024-02-29T14:30:00+02:30") == noon);
  CHECK(parse_time("2024-02-29T11:00:00.123456-01:00") == noon + Duration(123));
  CHECK(format_time(noon + Duration(999)) == "2024-02-29T12:00:00Z");
  CHECK(format_micro_time(noon + Duration(7)) == "2024-02-29T12:00:00.007000Z");
  for (const char* bad : {"", "soon", "2023-02-29T12:00:00Z", "2024-02-29T12:00:00",
                          "infinite-future", "99999999999-01-01T00:00:00Z"}) {
    CHECK_FALSE(parse_time(bad));
  }
}

TEST_CASE("any time survives being written and read") {
  std::mt19937_64 random(1);
  for (int i = 0; i < 2000; ++i) {
    const Time time(Duration(random() % 4'000'000'000'000));
    REQUIRE(parse_time(format_micro_time(time)) == time);
  }
}

TEST_CASE("durations are read as Go writes them") {
  CHECK(parse_duration("1.5h") == Seconds(5400));
  CHECK(parse_duration("1m0.25s") == Duration(60'250));
  CHECK(parse_duration("0") == Duration(0));
  CHECK(parse_duration("1ns") == Duration(1));  // To a timeout, 0 would mean none.
  CHECK(Monotonic::now() + parse_duration("9999999h").value() > Monotonic::now());
  for (const char* bad : {"", "s", "-1s", "5 s", "1d", "soon"}) CHECK_FALSE(parse_duration(bad));
}

TEST_CASE("text is cut between characters") {
  CHECK(head("añb", 2) == "a...");
  CHECK(tail("añb", 2) == "...b");
  CHECK(head("añb", 4) == "añb");
}

TEST_CASE("text stays text in a URL") {
  CHECK(percent_encode("a/b?c=d+e #") == "a%2Fb%3Fc%3Dd%2Be%20%23");
  CHECK(host_port("fd00::1", 80) == "[fd00::1]:80");
  CHECK(host_port("10.0.0.1", 80) == "10.0.0.1:80");
}

TEST_CASE("base64 may be wrapped, but not foreign") {
  CHECK(base64_decode("aGVs\nbG8=") == "hello");
  CHECK_FALSE(base64_decode("-----BEGIN"));
}

TEST_CASE("the hash is folded FNV-1a") {
  CHECK(short_hash("a") == "4c86ae8f50");  // The published hash is af63dc4c8601ec8c.
}

TEST_CASE("a series is summed over its labels") {
  const auto* text = "# HELP up x\r\nup{a=\"} \\\" 9\"} 1 1700000000\r\nupper 50\nup 2.5e0";
  CHECK(parse_exposition(text, {"up"}).at("up") == 3.5);
  for (const char* bad :
       {"", "upper 1", "up", "up NaN", "up +Inf", "up -1", "up{a=\" 1", "up 1x"}) {
    CAPTURE(bad);
    CHECK_THROWS(parse_exposition(bad, {"up"}));
  }
}

TEST_CASE("a counter has a rate unless it was reset, or read twice at once") {
  CHECK(counter_rate(10, 16, Seconds(2)) == 3);
  CHECK(counter_rate(10, 10, Duration(500)) == 0);
  CHECK_FALSE(counter_rate(10, 9, Seconds(2)));
  CHECK_FALSE(counter_rate(10, 16, Duration(499)));
}

TEST_CASE("files read alike however they were saved") {
  const auto saved = GENERATE("é\nb\n"s, "é\r\nb\r\n"s, "é\rb\r"s, "\xEF\xBB\xBFé\nb\n"s,
                              "\xFF\xFE\xE9\0\r\0\n\0b\0\n\0"s, "\xFE\xFF\0\xE9\0\n\0b\0\n"s);
  CHECK(normalize_text(saved) == "é\nb\n");
  CHECK(normalize_text("\xFF\xFE\x3D\xD8\x00\xDE\x3D\xD8!\0"s) == "😀\uFFFD!");
  CHECK(normalize_text("a\0b\0"s) == "a\0b\0"s);  // Without a mark, no encoding is guessed.
}

TEST_CASE("a file that is missing or endless is refused by name") {
  CHECK_THROWS_WITH(read_text("/no/such/file", 1), "/no/such/file: No such file or directory");
  CHECK_THROWS_WITH(read_text("/dev/zero", 2048), "/dev/zero: larger than the limit of 2 KiB");
}

TEST_CASE("YAML becomes the JSON that kubectl would send") {
  const auto [yaml, json] = GENERATE(table<std::string, std::string>({
      {"[1, -2, 0644, 0x1F, 1.5, 1e3, 1_000]", "[1,-2,420,31,1.5,1000.0,1000]"},
      {"['1', !!str 2, 500m, 1.2.3, -, inf]", R"(["1","2","500m","1.2.3","-","inf"])"},
      {"[yes, Off, ~, 'no']", R"([true,false,null,"no"])"},
      {"a: &x {b: 1}\nc: *x", R"({"a":{"b":1},"c":{"b":1}})"},
      {"a: &x {b: 1, c: 2}\nd: {c: 3, <<: *x}", R"({"a":{"b":1,"c":2},"d":{"b":1,"c":3}})"},
      {"# only a comment\n---\n---\n1: 2\n---\n", R"({"1":2})"},
  }));
  const auto documents = parse_yaml(yaml, "f");
  REQUIRE(documents.size() == 1);
  CHECK(dump(documents[0].value) == json);
}

TEST_CASE("YAML keeps its line numbers") {
  const auto documents = parse_yaml("a: 1\n---\nb:\n  - c\n  - d: 2\n    e: 3\n", "f");
  REQUIRE(documents.size() == 2);
  CHECK(documents[1].lines.at("/b/0") == 4);
  CHECK(documents[1].lines.at("/b/1/e") == 6);
}

TEST_CASE("bad YAML is refused with its line and cause") {
  std::string bomb = "a0: &a0 [x, x]\n";
  for (int i = 1; i < 60; ++i) {
    const auto previous = "*a" + std::to_string(i - 1);
    const auto name = "a" + std::to_string(i);
    bomb += name + ": &" + name + " [" + previous + ", " + previous + "]\n";
  }
  CHECK_THROWS_WITH(parse_yaml(bomb, "f"), ContainsSubstring("limit of 200000 values"));
  CHECK_THROWS_WITH(parse_yaml("a: &a [*a]", "f"), "f:1: an alias refers to itself");
  CHECK_THROWS_WITH(parse_yaml(std::string(101, '[') + std::string(101, ']'), "f"),
                    "f:1: nested deeper than the limit of 100");
  CHECK_THROWS_WITH(parse_yaml("a: 1\nb: c: d\n", "f"), ContainsSubstring("f:2: "));
  CHECK_THROWS_AS(parse_yaml(",a", "f"), InputError);
}

}  // namespace
}  // namespace tensor
