// Ends the four threads that TensorFlow leaks for each client, and for each change of its cluster.
// Each waits on a gRPC completion queue, and checks whether it is still needed only after an event,
// which an abandoned queue never gets. This replaces gRPC's wait, and sends them empty events.

#include <grpcpp/completion_queue.h>
#include <tensorflow/c/c_api.h>

#include "worker/patches/patch.hpp"

namespace {

constexpr int seconds_between_events = 2;
constexpr auto wait_symbol = "_ZN4grpc15CompletionQueue17AsyncNextInternalEPPvPb12gpr_timespec";
const auto& patch =
    tensor::worker::patches.emplace_back("idle_threads", "leak threads", std::vector{wait_symbol});

// This has the layout of tsl::GrpcClientCQTag, as which TensorFlow reads its client queues' events.
struct EmptyEvent {
  virtual ~EmptyEvent() = default;
  virtual void on_completed(bool /*ok*/) {}
};

const void* library_of(const void* code) {
  Dl_info found{};
  dladdr(code, &found);
  return found.dli_fbase;
}

}  // namespace

grpc::CompletionQueue::NextStatus grpc::CompletionQueue::AsyncNextInternal(void** tag, bool* ok,
                                                                           gpr_timespec deadline) {
  using Wait = NextStatus (*)(CompletionQueue*, void**, bool*, gpr_timespec);
  static const auto wait = reinterpret_cast<Wait>(dlsym(RTLD_NEXT, wait_symbol));
  // Such a thread waits on one queue all its life, so its first wait tells it from all others.
  thread_local const CompletionQueue* const client_queue =
      dynamic_cast<ServerCompletionQueue*>(this) == nullptr &&
              library_of(__builtin_return_address(0)) == library_of(TF_Version())
          ? this
          : nullptr;
  if (this != client_queue || gpr_time_cmp(deadline, gpr_inf_future(deadline.clock_type)) != 0) {
    return wait(this, tag, ok, deadline);
  }
  const auto status =
      wait(this, tag, ok, gpr_time_from_seconds(seconds_between_events, GPR_TIMESPAN));
  if (status != TIMEOUT) return status;
  static auto* const event = new EmptyEvent;
  *tag = event;
  *ok = true;
  return GOT_EVENT;
}
