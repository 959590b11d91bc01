// Ends the worker with a message on a CPU that libtensorflow cannot run on. The check runs before
// any library's initialisers, as TensorFlow's would already die of an illegal instruction.

#include <string_view>

#include <fcntl.h>
#include <unistd.h>

namespace {

void check_cpu() {
  __builtin_cpu_init();
  if (__builtin_cpu_supports("x86-64-v3") != 0) return;
  constexpr std::string_view message =
      "this CPU lacks instructions that TensorFlow needs (x86-64-v3: AVX2, FMA and BMI2); "
      "schedule the job on newer nodes, or pass those instructions through to the virtual "
      "machine\n";
  for (const int file : {STDERR_FILENO, open("/dev/termination-log", O_WRONLY)}) {
    [[maybe_unused]] const auto written = write(file, message.data(), message.size());
  }
  _exit(1);
}

[[gnu::section(".preinit_array"), gnu::used]] const auto before_every_library = check_cpu;

}  // namespace
