#include "lib/kube/config.hpp"

#include <cstdlib>
#include <filesystem>

#include <fmt/format.h>

#include "lib/http/no_proxy.hpp"
#include "lib/support/files.hpp"
#include "lib/support/text.hpp"
#include "lib/support/yaml.hpp"

namespace tensor::kube {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_file_bytes = 4U << 20U;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// Reads a name as text, even one such as 2024, which YAML takes for a number.
std::string name_at(const Json& json, JsonPath path) {
  const auto& value = at(json, path);
  return value.is_null() || value.is_string() ? text_at(value, {}) : dump(value);
}

// Holds one named cluster, user or context.
struct Entry {
  Json fields;
  fs::path file;
  std::string where;

  [[noreturn]] void fail(const std::string& cause) const { throw InputError(where + ": " + cause); }

  [[nodiscard]] std::string resolve(const std::string& path) const {
    return path.empty() ? path : (fs::absolute(file).parent_path() / path).string();
  }

  // Reads PEM text from the field NAME-data, or from the file that the field NAME names.
  [[nodiscard]] std::string pem(const std::string& name) const {
    const auto data = text_at(fields, {name + "-data"});
    const auto path = resolve(text_at(fields, {name}));
    if (!data.empty() && !path.empty()) fail(fmt::format("set {0} or {0}-data, not both", name));
    if (!path.empty()) return read_text(path, max_file_bytes);
    const auto decoded = base64_decode(data);
    if (!decoded) fail(name + "-data is not base64");
    return normalize_text(*decoded);
  }
};

// Merges several files. The first definition of each name wins whole.
struct Kubeconfig {
  std::string files;
  std::string current_context;
  std::map<std::pair<std::string, std::string>, Entry> entries;

  void add(const std::string& file) {
    for (const auto& [document, lines, repeated, joined] :
         parse_yaml(read_text(file, max_file_bytes), file)) {
      if (!document.is_object()) {
        throw InputError(fmt::format("{}:{}: a kubeconfig must be a mapping", file, lines.at("")));
      }
      if (current_context.empty()) current_context = name_at(document, {"current-context"});
      for (const std::string kind : {"cluster", "user", "context"}) {
        int position = 0;
        for (const auto& item : items_at(document, {kind + "s"})) {
          const auto name = name_at(item, {"name"});
          const auto line = lines.find(fmt::format("/{}s/{}", kind, position++));
          const auto where = fmt::format("{}:{}: {} \"{}\"", file,
                                         line == lines.end() ? 1 : line->second, kind, name);
          entries.try_emplace({kind, name}, at(item, {kind}), file, where);
        }
      }
    }
  }

  [[nodiscard]] const Entry& find(const std::string& kind, const std::string& name) const {
    const auto found = entries.find({kind, name});
    if (found == entries.end()) {
      throw InputError(fmt::format("{}: there is no {} named \"{}\"", files, kind, name));
    }
    return found->second;
  }
};

std::string proxy_variable(const http::Url& server) {
  const auto either = [](const char* upper, const char* lower) {
    return variable(upper).empty() ? variable(lower) : variable(upper);
  };
  if (http::bypasses_proxy(server, either("NO_PROXY", "no_proxy"))) return "";
  return server.tls ? either("HTTPS_PROXY", "https_proxy") : either("HTTP_PROXY", "http_proxy");
}

http::Endpoint read_cluster(const Entry& cluster) {
  const auto server = text_at(cluster.fields, {"server"});
  const auto url = http::parse_url(server);
  if (!url) cluster.fail(fmt::format("server \"{}\" is not an http or https URL", server));
  http::Endpoint endpoint{.url = *url,
                          .ca_pem = cluster.pem("certificate-authority"),
                          .server_name = text_at(cluster.fields, {"tls-server-name"}),
                          .insecure = flag_at(cluster.fields, {"insecure-skip-tls-verify"})};
  auto proxy = text_at(cluster.fields, {"proxy-url"});
  if (proxy.empty()) proxy = proxy_variable(*url);
  if (!proxy.empty()) {
    endpoint.proxy = http::parse_url(proxy.find("://") == proxy.npos ? "http://" + proxy : proxy);
    if (!endpoint.proxy || endpoint.proxy->tls) {
      cluster.fail("only http:// proxies are supported; go through `kubectl proxy` instead");
    }
  }
  return endpoint;
}

ExecPlugin read_exec(const Entry& user, const Entry& cluster) {
  const auto& exec = at(user.fields, {"exec"});
  const auto program = text_at(exec, {"command"});
  if (program.empty()) user.fail("exec.command is missing");
  ExecPlugin plugin{
      .command = {program.find('/') == program.npos ? program : user.resolve(program)},
      .install_hint = text_at(exec, {"installHint"})};
  for (const auto& argument : items_at(exec, {"args"})) {
    plugin.command.push_back(name_at(argument, {}));
  }
  for (const auto& pair : items_at(exec, {"env"})) {
    plugin.environment[text_at(pair, {"name"})] = name_at(pair, {"value"});
  }
  Json info = {{"apiVersion", at(exec, {"apiVersion"})},
               {"kind", "ExecCredential"},
               {"spec", {{"interactive", false}}}};
  if (flag_at(exec, {"provideClusterInfo"})) info["spec"]["cluster"] = cluster.fields;
  plugin.environment["KUBERNETES_EXEC_INFO"] = dump(info);
  return plugin;
}

void read_user(const Entry& user, const Entry& cluster, Config& config) {
  for (const char* field : {"auth-provider", "username", "as-groups", "as-user-extra"}) {
    if (!at(user.fields, {field}).empty()) {
      user.fail(fmt::format("{} is not supported; go through `kubectl proxy` instead", field));
    }
  }
  config.endpoint.certificate_pem = user.pem("client-certificate");
  config.endpoint.key_pem = user.pem("client-key");
  if (config.endpoint.certificate_pem.empty() != config.endpoint.key_pem.empty()) {
    user.fail("a client certificate and its key must come together");
  }
  config.token = trim(name_at(user.fields, {"token"}));
  config.token_file = user.resolve(text_at(user.fields, {"tokenFile"}));
  if (at(user.fields, {"exec"}).is_object()) config.exec = read_exec(user, cluster);
  if (const auto as = name_at(user.fields, {"as"}); !as.empty()) {
    config.headers["Impersonate-User"] = as;
  }
}

Config from_kubeconfig(const Kubeconfig& kubeconfig, const std::string& chosen_context) {
  const auto& name = chosen_context.empty() ? kubeconfig.current_context : chosen_context;
  if (name.empty()) throw InputError(kubeconfig.files + ": current-context is not set");
  const auto& context = kubeconfig.find("context", name).fields;
  const auto& cluster = kubeconfig.find("cluster", name_at(context, {"cluster"}));
  Config config{.endpoint = read_cluster(cluster)};
  if (const auto user = name_at(context, {"user"}); !user.empty()) {
    read_user(kubeconfig.find("user", user), cluster, config);
  }
  if (const auto ns = name_at(context, {"namespace"}); !ns.empty()) config.ns = ns;
  return config;
}

Config from_service_account(const std::string& host) {
  const std::string folder = "/var/run/secrets/kubernetes.io/serviceaccount/";
  const auto port = parse_integer(variable("KUBERNETES_SERVICE_PORT")).value_or(443);
  return {.endpoint = {.url = {.tls = true, .host = host, .port = static_cast<int>(port)},
                       .ca_pem = read_text(folder + "ca.crt", max_file_bytes)},
          .token_file = folder + "token",
          .ns = std::string(trim(read_text(folder + "namespace", max_file_bytes))),
          .in_pod = true};
}

Config find_config(const ConfigChoice& choice) {
  std::vector files{choice.kubeconfig};
  if (choice.kubeconfig.empty()) {
    files = split(variable("KUBECONFIG"), ':');
    if (files.empty()) files = {variable("HOME") + "/.kube/config"};
  }
  const auto wanted = join(files, ":");
  std::error_code unreachable;
  if (choice.kubeconfig.empty()) {
    std::erase_if(files, [&](const std::string& file) { return !fs::exists(file, unreachable); });
  }
  Kubeconfig kubeconfig{.files = join(files, ":")};
  for (const auto& file : files) kubeconfig.add(file);
  const auto host = variable("KUBERNETES_SERVICE_HOST");
  if (!host.empty() && choice.kubeconfig.empty() && choice.context.empty() &&
      kubeconfig.current_context.empty()) {
    return from_service_account(host);
  }
  if (files.empty()) throw InputError(wanted + ": there is no such kubeconfig; set KUBECONFIG");
  return from_kubeconfig(kubeconfig, choice.context);
}

}  // namespace

Config load_config(const ConfigChoice& choice, const std::string& user_agent) {
  auto config = find_config(choice);
  config.headers["User-Agent"] = user_agent;
  return config;
}

}  // namespace tensor::kube
