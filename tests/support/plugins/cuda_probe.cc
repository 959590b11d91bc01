// A plugin that has the GPU worker do all that it can with NVIDIA's files while it has no GPU. It
// prints a line for each, which starts with "probe:".

#include <filesystem>
#include <iostream>
#include <regex>

#include <dlfcn.h>
#include <tsl/platform/dso_loader.h>
#include <xla/debug_options_flags.h>
#include <xla/service/gpu/llvm_gpu_backend/nvptx_libdevice_path.h>
#include <xla/stream_executor/cuda/assemble_compilation_provider.h>

namespace {

namespace cuda = stream_executor::cuda;
namespace loader = tsl::internal::DsoLoader;

void report(const std::string& what, const absl::Status& status) {
  std::cout << "probe: " << what << ": " << status << std::endl;
}

absl::Status assemble() {
  const auto options = xla::GetDebugOptionsFromFlags();
  const auto assembler = cuda::AssembleCompilationProvider(
      cuda::CompilationProviderOptions::FromDebugOptions(options));
  if (!assembler.ok()) return assembler.status();
  const char* program = ".version 8.0\n.target sm_80\n.address_size 64\n.entry idle() { ret; }\n";
  return (*assembler)->Compile({8, 0}, program, {}).status();
}

absl::Status find_libdevice() {
  const auto folder = xla::GetDebugOptionsFromFlags().xla_gpu_cuda_data_dir();
  const auto path = xla::gpu::nvptx::LibDevicePath(folder);
  return std::filesystem::exists(path) ? absl::OkStatus()
                                       : absl::Status(absl::StatusCode::kNotFound, path);
}

[[gnu::constructor]] void probe() {
  report("CUDA", loader::MaybeTryDlopenGPULibraries());
  report("NCCL", loader::GetNcclDsoHandle().status());
  report("CUPTI", loader::GetCuptiDsoHandle().status());
  report("NVRTC", loader::GetNvrtcDsoHandle().status());
  report("libdevice", find_libdevice());
  report("PTX", assemble());
  // The libraries above open most of the others only once they have a GPU.
  for (const auto& file : std::filesystem::directory_iterator("/usr/lib")) {
    const std::string name = file.path().filename();
    if (!std::regex_search(name, std::regex("^lib(cudnn|nv)"))) continue;
    const bool is_open = dlopen(name.c_str(), RTLD_NOW) != nullptr;
    report(name, is_open ? absl::OkStatus() : absl::Status(absl::StatusCode::kNotFound, dlerror()));
  }
}

}  // namespace
