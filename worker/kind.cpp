#include "worker/kind.hpp"

#include <cstdlib>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <tensorflow/c/c_api.h>
#include <unistd.h>

#include "worker/patches/determinism.hpp"

namespace tensorflow {
bool IsMKLEnabled();
}

namespace tensor::worker {
namespace {

const char* state(bool is_on) { return is_on ? "enabled" : "disabled"; }

// Kernels choose their code by these. The makers' approximate instructions differ too.
std::string instructions() {
  std::string found = __builtin_cpu_is("amd") ? "AMD AVX2" : "Intel AVX2";
  if (__builtin_cpu_supports("avxvnni")) found += " AVX-VNNI";
  if (__builtin_cpu_supports("avx512f")) found += " AVX-512";
  if (__builtin_cpu_supports("avx512vnni")) found += " VNNI";
  if (__builtin_cpu_supports("avx512bf16")) found += " BF16";
  if (__builtin_cpu_supports("avx512fp16")) found += " FP16";
  if (__builtin_cpu_supports("amx-tile")) found += " AMX";
  return found;
}

// Products of matrices are added up in blocks that fit these.
std::string caches() {
  return fmt::format("{}/{}/{} KiB", sysconf(_SC_LEVEL1_DCACHE_SIZE) / 1024,
                     sysconf(_SC_LEVEL2_CACHE_SIZE) / 1024, sysconf(_SC_LEVEL3_CACHE_SIZE) / 1024);
}

}  // namespace

Kind kind_of_worker(const Settings& settings, const std::vector<std::string>& gpus) {
  Kind kind = {
      fmt::format("TensorFlow: {}", TF_Version()),
      fmt::format("CPU: {}", instructions()),
      fmt::format("CPU caches: {}", caches()),
      fmt::format("oneDNN: {}", state(tensorflow::IsMKLEnabled())),
      fmt::format("TENSOR_KERNEL_PARTS: {}", settings.kernel_parts),
  };
  for (const char* name : {"ONEDNN_MAX_CPU_ISA", "XLA_FLAGS"}) {
    if (const char* value = std::getenv(name)) kind.push_back(fmt::format("{}: {}", name, value));
  }
  if (gpus.empty()) return kind;
  const std::set models(gpus.begin(), gpus.end());
  kind.push_back(fmt::format("GPU: {}", fmt::join(models, " and ")));
  // Each release fixes the versions of NVIDIA's libraries.
  kind.emplace_back("GPU image: " TENSOR_VERSION);
  kind.push_back(fmt::format("determinism: {}", state(has_deterministic_kernels())));
  kind.push_back(fmt::format("TF32: {}", state(settings.allows_tf32)));
  return kind;
}

}  // namespace tensor::worker
