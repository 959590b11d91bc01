#include "lib/kube/config.hpp"

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "lib/http/no_proxy.hpp"
#include "lib/kube/credentials.hpp"

namespace tensor::kube {
namespace {

using Catch::Matchers::ContainsSubstring;

struct Folder {
  std::string path = std::filesystem::temp_directory_path() / "kubeconfig-XXXXXX";
  Folder() { REQUIRE(mkdtemp(path.data()) != nullptr); }
  ~Folder() { std::filesystem::remove_all(path); }

  std::string write(const std::string& name, const std::string& text) {
    std::ofstream(path + "/" + name) << text;
    return path + "/" + name;
  }

  Config load(const std::string& cluster, const std::string& user) {
    return load_config({write("config",
                              "current-context: c\n"
                              "contexts: [{name: c, context: {cluster: k, user: u}}]\n"
                              "clusters: [{name: k, cluster: {" +
                                  cluster + "}}]\nusers: [{name: u, user: {" + user + "}}]\n")});
  }
};

const std::string server = "server: 'https://127.0.0.1:6443'";

TEST_CASE("URLs are taken apart") {
  CHECK(http::parse_url("https://[fd00::1]:6443/k8s/") ==
        http::Url{true, "", "fd00::1", 6443, "/k8s"});
  CHECK(http::parse_url("http://a:b@host") == http::Url{false, "a:b", "host", 80, ""});
  for (const char* bad : {"host", "ftp://host", "http://", "http://h:0", "http://fd00::1:80"}) {
    CHECK_FALSE(http::parse_url(bad));
  }
}

TEST_CASE("NO_PROXY is read as Go reads it") {
  const auto [url, no_proxy, direct] = GENERATE(table<std::string, std::string, bool>({
      {"https://10.1.2.3", "example.test, 10.0.0.0/8", true},
      {"https://10.1.2.3", "10.1.2.4/30,10.1.2.3:6443,2.3,10.0.0.0/33,/,", false},
      {"https://[fd00::1]:6443", "fd00::/8", true},
      {"https://[fd00::1]:6443", "[fd00:0::1]:6443", true},
      {"https://API.example.test", "Example.test:443", true},
      {"https://api.example.test", "*.example.test", true},
      {"https://example.test", ".example.test,ample.test,:443", false},
      {"https://127.example.test", "", false},
      {"https://127.0.0.2", "", true},
      {"https://example.test", "*", true},
  }));
  CAPTURE(url, no_proxy);
  CHECK(http::bypasses_proxy(http::parse_url(url).value(), no_proxy) == direct);
}

TEST_CASE("of several kubeconfigs, the first definition wins and missing ones are skipped") {
  Folder folder;
  const auto first = folder.write(
      "first", "\xEF\xBB\xBF# mine\r\nclusters:\r\n- name: 7\r\n  cluster: {" + server + "}\r\n");
  const auto second =
      folder.write("second",
                   "current-context: c\n"
                   "clusters: [{name: 7, cluster: {server: 'http://other', tls-server-name: x}}]\n"
                   "contexts: [{name: c, context: {cluster: 7, namespace: ml}}]\n");
  setenv("KUBECONFIG", (folder.path + "/absent:" + first + ":" + second).c_str(), 1);
  const auto config = load_config({});
  unsetenv("KUBECONFIG");
  CHECK(config.endpoint.url.port == 6443);
  CHECK(config.endpoint.server_name.empty());
  CHECK(config.ns == "ml");
}

TEST_CASE("a bad kubeconfig is refused with its line and cause") {
  const auto [cluster, user, message] = GENERATE(table<std::string, std::string, std::string>({
      {"server: nowhere", "", "config:3: cluster \"k\": server \"nowhere\" is not an http"},
      {server + ", certificate-authority: a, certificate-authority-data: YQ==", "", "not both"},
      {server + ", certificate-authority: ca.crt", "", "/ca.crt: No such file"},
      {server + ", proxy-url: 'socks5://127.0.0.1'", "", "only http:// proxies"},
      {server, "client-key-data: '*'", "config:4: user \"u\": client-key-data is not base64"},
      {server, "client-key-data: YQ==", "must come together"},
      {server, "auth-provider: {name: oidc}", "auth-provider is not supported"},
  }));
  CHECK_THROWS_WITH(Folder().load(cluster, user), ContainsSubstring(message));
}

TEST_CASE("a token file beats a token, and is read again once refused") {
  Folder folder;
  folder.write("token", "one\r\n");
  Credentials credentials(folder.load(server, "token: inline, tokenFile: token"));
  const auto first = credentials.current();
  CHECK(first.token == "one");
  folder.write("token", "two");
  CHECK(credentials.current().token == "one");
  credentials.reject(first);
  CHECK(credentials.current().token == "two");
}

TEST_CASE("an exec plugin gets its arguments and variables, and runs again on expiry") {
  Folder folder;
  const auto script = folder.write("plugin", R"sh(
    case $KUBERNETES_EXEC_INFO in *ExecCredential*) ;; *) exit 1 ;; esac
    printf x >>"$0.runs"
    printf '{"status": {"token": "%s", "expirationTimestamp": "2000-01-01T00:00:00Z"}}' \
      "$1 $WHO $(cat "$0.runs")")sh");
  Credentials credentials(folder.load(server, "exec: {command: sh, args: [" + script +
                                                  ", '$(a)'], env: [{name: WHO, value: me}]}"));
  CHECK(credentials.current().token == "$(a) me x");
  CHECK(credentials.current().token == "$(a) me xx");

  Credentials absent(folder.load(server, "exec: {command: ./absent, installHint: Get it.}"));
  CHECK_THROWS_WITH(absent.current(), ContainsSubstring("No such file or directory. Get it."));
}

TEST_CASE("an exec plugin's variables beat ours, and one that fails or never ends is an error") {
  Folder folder;
  const auto running = [&](const std::string& script) {
    const auto exec = "exec: {command: sh, args: [" + folder.write("plugin", script) +
                      "], env: [{name: HOME, value: /its}, {name: PATH, value: /absent}]}";
    return Credentials(folder.load(server, exec)).current();
  };
  CHECK(running(R"(echo '{"status": {"token": "'$HOME'"}}')").token == "/its");
  CHECK_THROWS_WITH(running(R"(echo '{"status": {}}'; exit 3)"), "the credential plugin sh failed");
  CHECK_THROWS_WITH(running("while :; do echo more; done"), "the credential plugin sh failed");
  CHECK_THROWS_WITH(running("echo hello"), ContainsSubstring("printed no ExecCredential"));
}

}  // namespace
}  // namespace tensor::kube
