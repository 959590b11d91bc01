#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "lib/tls/authority.hpp"
#include "lib/tls/context.hpp"

namespace tensor::tls {
namespace {

using namespace std::chrono_literals;
using Catch::Matchers::ContainsSubstring;

const Time now = *parse_time("2030-01-01T00:00:00Z");
const Identity authority = make_authority({"demo CA", {}, now, 100h});
const Identity stranger = make_authority({"demo CA", {}, now, 100h});
const Identity good = issue(authority, {"demo", {"*.demo.ml.svc"}, now, 10h});

TEST_CASE("an issued certificate holds for its lifetime, and on a clock that is behind") {
  CHECK(check(good, now) == now + 10h);
  CHECK(check(good, now - 59min) == now + 10h);
  CHECK(make_context(good) != nullptr);
  CHECK_THROWS_WITH(check(good, now + 11h), "tls.crt expired at 2030-01-01T10:00:00Z");
  CHECK_THROWS_WITH(check(good, now - 2h), ContainsSubstring("not yet valid"));
  CHECK_THROWS_WITH(check(issue(authority, {"demo", {}, now, 200h}), now + 150h),
                    ContainsSubstring("the CA of tls.crt expired"));
}

TEST_CASE("a bundle of CAs and text around the certificates are accepted") {
  CHECK_NOTHROW(check(
      {stranger.ca + "# The new one\n" + good.ca, "Subject: demo\n" + good.certificate, good.key},
      now));
}

TEST_CASE("each fault of an identity is named") {
  const auto [identity, message] = GENERATE(table<Identity, std::string>({
      {{"", good.certificate, good.key}, "ca.crt holds no certificate"},
      {{good.ca, good.key, good.key}, "tls.crt holds no certificate"},
      {{good.ca, good.certificate.substr(0, 200), good.key}, "tls.crt holds a damaged"},
      {{good.ca, good.certificate, good.certificate}, "tls.key holds no unencrypted"},
      {{good.ca, good.certificate, authority.key}, "tls.key is not the key of tls.crt"},
      {{stranger.ca, good.certificate, good.key}, "tls.crt cannot be verified with ca.crt"},
      {authority, "server auth and client auth"},
  }));
  CHECK_THROWS_WITH(check(identity, now), ContainsSubstring(message));
}

}  // namespace
}  // namespace tensor::tls
