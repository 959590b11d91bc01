// Declares one function for each `kubectl tensor` command. main() parses the flags, calls one of
// them, and prints the message of any exception that it throws.
#pragma once

#include "cli/options.hpp"

namespace tensor::cli {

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
