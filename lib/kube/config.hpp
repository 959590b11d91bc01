// Finds the API server and the user from kubeconfig files or a pod's service account, as
// client-go's clientcmd does. A program calls it as it starts, before it makes a Client.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "lib/http/connection.hpp"

namespace tensor::kube {

// Describes a client-go credential plugin.
struct ExecPlugin {
  std::vector<std::string> command;
  std::map<std::string, std::string> environment;  // This includes KUBERNETES_EXEC_INFO.
  std::string install_hint;
};

// Says how to reach an API server, and as whom.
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
  std::string kubeconfig;  // If empty, KUBECONFIG, ~/.kube/config and the pod's account are tried.
  std::string context;     // If empty, the current context is used.
};

// Loads the chosen configuration. Throws InputError, which names the file and the cause.
[[nodiscard]] Config load_config(const ConfigChoice& choice, const std::string& user_agent = "");

}  // namespace tensor::kube
