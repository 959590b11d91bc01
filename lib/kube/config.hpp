#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "lib/http/connection.hpp"

namespace tensor::kube {

// A program that prints credentials.
struct ExecPlugin {
  std::vector<std::string> command;
  std::map<std::string, std::string> environment;  // KUBERNETES_EXEC_INFO included.
  std::string install_hint;
};

// How to reach an API server, and as whom.
struct Config {
  http::Endpoint endpoint;
  std::string token;
  std::string token_file;
  std::optional<ExecPlugin> exec;
  std::map<std::string, std::string> headers;  // These go with every request.
  std::string ns = "default";
  bool in_pod = false;
};

struct ConfigChoice {
  std::string kubeconfig;  // Else KUBECONFIG, else the pod's service account, else ~/.kube/config.
  std::string context;     // Else the current one.
};

// Throws InputError, which names the file and the cause.
[[nodiscard]] Config load_config(const ConfigChoice& choice, const std::string& user_agent = "");

}  // namespace tensor::kube
