// tensor-worker runs TensorFlow's own server, with health checks, metrics and a drain on SIGTERM.

#include <atomic>
#include <csignal>
#include <fstream>
#include <thread>

#include <CLI/CLI.hpp>
#include <gperftools/malloc_extension_c.h>
#include <sched.h>
#include <semaphore.h>
#include <tensorflow/c/c_api.h>
#include <unistd.h>

#include "domain/topology/names.hpp"
#include "lib/http/server.hpp"
#include "lib/support/logging.hpp"
#include "lib/support/process.hpp"
#include "worker/early_listener.hpp"
#include "worker/metrics.hpp"
#include "worker/patches/abandoned_steps.hpp"
#include "worker/server.hpp"

namespace tensor::worker {
namespace {

using Clock = Activity::Clock;
constexpr auto quiet_before_exit = std::chrono::seconds(1);
constexpr auto between_trims = std::chrono::seconds(2);
constexpr double quiet_cpu_seconds = 0.1;

sem_t stop_requested;

// Catches SIGTERM and SIGINT with a handler, which also covers threads that started before main.
void catch_stop_signals() {
  sem_init(&stop_requested, 0, 0);
  for (const int signal : {SIGTERM, SIGINT}) {
    std::signal(signal, [](int) { sem_post(&stop_requested); });
  }
  std::signal(SIGPIPE, SIG_IGN);
}

bool stop_is_requested_within(std::chrono::seconds limit) {
  timespec deadline{};
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_sec += limit.count();
  return sem_timedwait(&stop_requested, &deadline) == 0;
}

int available_cpus() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
  return static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
}

std::optional<std::string> variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

[[noreturn]] void serve(int metrics_port) {
  catch_stop_signals();
  const auto settings = read_settings(variable, available_cpus());
  static Activity activity(Clock::now());  // TensorFlow's threads outlive a failure below.
  start_server(settings, activity);

  std::atomic<bool> draining = false;
  http::Server status;
  status.get("/healthz", [] { return http::Reply{200, "ok\n"}; });
  status.get("/readyz",
             [&] { return draining ? http::Reply{503, "draining\n"} : http::Reply{200, "ok\n"}; });
  status.get("/metrics", [] {
    return http::Reply{200, metrics_text(activity.read(Clock::now())), http::prometheus_text};
  });
  if (early_listener() >= 0) {
    status.start_on(early_listener());
  } else {
    metrics_port = status.start(metrics_port);
  }
  log::info("serving", {{"task", settings.task},
                        {"port", std::to_string(settings.port)},
                        {"metricsPort", std::to_string(metrics_port)},
                        {"interOpThreads", std::to_string(settings.inter_op_threads)},
                        {"intraOpThreads", std::to_string(settings.intra_op_threads)},
                        {"tensorflow", TF_Version()}});

  // Freed memory is given back whenever the worker is quiet, or the pod would be charged for it.
  // Quiet goes by CPU time, as a request that only waits would keep the worker from being idle.
  for (double used = 0; !stop_is_requested_within(between_trims); used = cpu_seconds()) {
    abort_abandoned_steps(settings.port);
    if (cpu_seconds() - used < quiet_cpu_seconds) MallocExtension_ReleaseFreeMemory();
  }
  draining = true;
  log::info("draining");
  while (activity.read(Clock::now()).idle < quiet_before_exit) {
    abort_abandoned_steps(settings.port);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  log::info("drained");
  _exit(0);
}

}  // namespace
}  // namespace tensor::worker

int main(int argc, char** argv) {
  CLI::App app("Serves TensorFlow as the task that the variable TENSOR_SERVER_DEF describes.");
  app.set_version_flag("--version",
                       std::string(TENSOR_VERSION " (TensorFlow ") + TF_Version() + ")");
  int metrics_port = tensor::topology::metrics_port;
  app.add_option("--metrics-port", metrics_port, "Port of /healthz, /readyz and /metrics")
      ->check(CLI::Range(0, 65535))
      ->capture_default_str();
  CLI11_PARSE(app, argc, argv);
  try {
    tensor::worker::serve(metrics_port);
  } catch (const std::exception& error) {
    tensor::log::error(error.what());
    // Kubernetes shows this file in the pod's status. Elsewhere it is absent, and stays so.
    std::ofstream("/dev/termination-log", std::ios::in | std::ios::out) << error.what() << '\n';
  }
  _exit(1);  // Destructors would abort while TensorFlow's threads run.
}
