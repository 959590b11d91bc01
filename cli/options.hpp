// Options holds the parsed command line. Each command reads the part that it has flags for.
#pragma once

#include <optional>
#include <string>

#include "domain/view/settings.hpp"
#include "lib/kube/config.hpp"

namespace tensor::cli {

struct Options {
  kube::ConfigChoice config;
  std::string ns;
  Duration request_timeout = Seconds(15);

  std::string name;
  std::string job;  // JOB/INDEX, where a command takes a task.
  std::string client;
  std::string file;
  std::string output;
  std::optional<int> replicas;
  bool watch = false;

  struct {
    bool follow = false;
    bool previous = false;
    bool timestamps = false;
    std::optional<int> tail;
    Duration since{0};
    std::string container;
    int max_requests = 50;
  } logs;
  struct {
    bool wait = true;
    Duration timeout{0};
    std::optional<int> to_revision;
  } rollout;
  struct {
    Duration duration = Seconds(2);
    std::string folder;
    bool in_order = false;
  } ops;
  int port = topology::gateway_port;
  std::string tls_folder;
  bool full = false;
  std::string trace;
  std::string plot;
  Settings settings;
};

}  // namespace tensor::cli
