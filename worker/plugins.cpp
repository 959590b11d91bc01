#include "worker/plugins.hpp"

#include <algorithm>

#include <dlfcn.h>
#include <tensorflow/c/c_api_experimental.h>

#include "worker/status.hpp"

namespace tensor::worker {
namespace {

bool exports(const std::filesystem::path& loaded, const char* symbol) {
  void* library = dlopen(loaded.c_str(), RTLD_NOW | RTLD_NOLOAD);
  return library != nullptr && dlsym(library, symbol) != nullptr;
}

}  // namespace

std::vector<std::filesystem::path> load_plugins(const std::filesystem::path& folder) {
  std::error_code error;
  std::vector<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    if (entry.path().extension() == ".so") files.push_back(absolute(entry.path()));
  }
  if (error) {
    throw std::runtime_error("TENSOR_PLUGIN_DIR: cannot list " + folder.string() + ": " +
                             error.message());
  }
  std::ranges::sort(files);
  for (const auto& file : files) {
    const auto failure = "TENSOR_PLUGIN_DIR: cannot load " + file.string();
    checked(failure, [&](TF_Status* status) { TF_LoadLibrary(file.c_str(), status); });
    if (exports(file, "TF_InitPlugin")) {
      checked(failure,
              [&](TF_Status* status) { TF_RegisterFilesystemPlugin(file.c_str(), status); });
    }
    if (exports(file, "SE_InitPlugin")) {
      checked(failure,
              [&](TF_Status* status) { TF_LoadPluggableDeviceLibrary(file.c_str(), status); });
    }
  }
  return files;
}

}  // namespace tensor::worker
