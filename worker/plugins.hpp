// Loads a user's custom ops and filesystems into libtensorflow, once, as the worker starts.
#pragma once

#include <filesystem>
#include <vector>

namespace tensor::worker {

// Loads each `*.so` of a folder, in order of name, as a library of ops, a filesystem or both.
// Returns the files. Throws std::runtime_error, which names the one that failed.
std::vector<std::filesystem::path> load_plugins(const std::filesystem::path& folder);

}  // namespace tensor::worker
