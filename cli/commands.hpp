// Declares one function for each `kubectl tensor` command. main() parses the flags, calls one of
// them, and prints the message of any exception that it throws.
#pragma once

#include <optional>
#include <string>

#include "domain/view/settings.hpp"
#include "lib/kube/config.hpp"

namespace tensor::cli {

// Holds the parsed command line. Each command reads the part that it has flags for.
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

void status(const Options& options);
void forward(const Options& options);
void disconnect(const Options& options);
void logs(const Options& options);
void ops(const Options& options);
void scale(const Options& options);
void suspend(const Options& options);
void resume(const Options& options);
void restart(const Options& options);
void rollout_status(const Options& options);
void rollout_history(const Options& options);
void rollout_undo(const Options& options);
void serverdef(const Options& options);

void render(const Options& options);
void simulate(const Options& options);
void import_tfjobs(const Options& options);

}  // namespace tensor::cli
