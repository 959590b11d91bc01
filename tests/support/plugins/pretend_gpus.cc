// A device plugin that gives a worker two "GPUs" in ordinary memory. Their kernel for Neg makes a
// file in the folder GPU_MARKS that is named for the GPU that it ran on. Those for Digamma and the
// cross-entropies refuse to run where determinism is required, as some of TensorFlow's do. Else,
// Digamma gives 1 if TF32 is allowed and 0 if not.

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <functional>
#include <string>

#include <tensorflow/c/experimental/stream_executor/stream_executor.h>
#include <tensorflow/c/kernels.h>

namespace tsl {
bool OpDeterminismRequired();
bool tensor_float_32_execution_enabled();
}  // namespace tsl

namespace {

const auto nothing = [](auto...) {};
void* allocate(uint64_t size) { return std::aligned_alloc(256, (size + 255) / 256 * 256); }
void* bytes(const SP_DeviceMemoryBase* memory) { return memory->opaque; }
void* bytes(const void* host) { return const_cast<void*>(host); }

void create_executor(const SP_Platform*, SE_CreateStreamExecutorParams* params, TF_Status*) {
  auto& it = *params->stream_executor;
  it.allocate = [](auto, uint64_t size, auto, SP_DeviceMemoryBase* memory) {
    *memory = {SP_DEVICE_MEMORY_BASE_STRUCT_SIZE, nullptr, allocate(size), size, 0};
  };
  it.deallocate = [](auto, SP_DeviceMemoryBase* memory) { std::free(memory->opaque); };
  it.host_memory_allocate = [](auto, uint64_t size) { return allocate(size); };
  it.host_memory_deallocate = [](auto, void* memory) { std::free(memory); };
  it.get_allocator_stats = [](auto...) -> TF_Bool { return 0; };
  it.device_memory_usage = [](auto, int64_t* free, int64_t* total) -> TF_Bool {
    *free = *total = 1 << 30;
    return 1;
  };

  // Every call does its work at once, so streams and events have nothing to do.
  const auto copy = [](auto, auto to, auto from, uint64_t size, auto) {
    std::memcpy(bytes(to), bytes(from), size);
  };
  const auto enqueue_copy = [](auto, auto, auto to, auto from, uint64_t size, auto) {
    std::memcpy(bytes(to), bytes(from), size);
  };
  it.sync_memcpy_dtoh = copy, it.sync_memcpy_htod = copy, it.sync_memcpy_dtod = copy;
  it.memcpy_dtoh = enqueue_copy, it.memcpy_htod = enqueue_copy, it.memcpy_dtod = enqueue_copy;
  it.mem_zero = [](auto, auto, auto to, uint64_t size, auto) { std::memset(bytes(to), 0, size); };
  it.memset = [](auto, auto, auto to, uint8_t value, uint64_t size, auto) {
    std::memset(bytes(to), value, size);
  };
  it.memset32 = [](auto, auto, auto to, uint32_t value, uint64_t size, auto) {
    std::fill_n(static_cast<uint32_t*>(bytes(to)), size / 4, value);
  };
  it.host_callback = [](auto, auto, SE_StatusCallbackFn call, void* argument) -> TF_Bool {
    TF_Status* status = TF_NewStatus();
    call(argument, status);
    TF_DeleteStatus(status);
    return 1;
  };
  it.get_event_status = [](auto...) { return SE_EVENT_COMPLETE; };
  it.create_stream = nothing, it.destroy_stream = nothing, it.get_stream_status = nothing;
  it.create_stream_dependency = nothing, it.synchronize_all_activity = nothing;
  it.create_event = nothing, it.destroy_event = nothing, it.record_event = nothing;
  it.wait_for_event = nothing, it.block_host_for_event = nothing;
  it.create_timer = nothing, it.destroy_timer = nothing;
  it.start_timer = nothing, it.stop_timer = nothing;
}

void negate(void*, TF_OpKernelContext* context) {
  std::ofstream(std::getenv("GPU_MARKS") + ("/" + std::to_string(TF_GetDeviceId(context))));
  TF_Status* status = TF_NewStatus();
  TF_Tensor* input = nullptr;
  TF_GetInput(context, 0, &input, status);
  int64_t shape[8];
  for (int axis = 0; axis < TF_NumDims(input); ++axis) shape[axis] = TF_Dim(input, axis);
  TF_Tensor* output = TF_AllocateOutput(context, 0, TF_FLOAT, shape, TF_NumDims(input),
                                        TF_TensorByteSize(input), status);
  const auto* values = static_cast<float*>(TF_TensorData(input));
  std::transform(values, values + TF_TensorElementCount(input),
                 static_cast<float*>(TF_TensorData(output)), std::negate());
  TF_DeleteTensor(input);
  TF_DeleteTensor(output);
  TF_DeleteStatus(status);
}

void race(void*, TF_OpKernelContext* context) {
  TF_Status* status = TF_NewStatus();
  if (tsl::OpDeterminismRequired()) {
    TF_SetStatus(status, TF_UNIMPLEMENTED, "Determinism is not yet supported.");
    TF_OpKernelContext_Failure(context, status);
  } else {
    TF_Tensor* output = TF_AllocateOutput(context, 0, TF_FLOAT, nullptr, 0, sizeof(float), status);
    *static_cast<float*>(TF_TensorData(output)) = tsl::tensor_float_32_execution_enabled();
    TF_DeleteTensor(output);
  }
  TF_DeleteStatus(status);
}

void add_kernel(const char* op, void (*compute)(void*, TF_OpKernelContext*)) {
  TF_Status* status = TF_NewStatus();
  TF_KernelBuilder* builder = TF_NewKernelBuilder(op, "GPU", nullptr, compute, nullptr);
  TF_KernelBuilder_TypeConstraint(builder, "T", TF_FLOAT, status);
  TF_KernelBuilder_Priority(builder, 1);  // This puts it before CUDA's, where a worker has that.
  TF_RegisterKernelBuilder(op, builder, status);
  TF_DeleteStatus(status);
}

}  // namespace

void SE_InitPlugin(SE_PlatformRegistrationParams* params, TF_Status*) {
  params->platform->name = "PRETEND";
  params->platform->type = "GPU";
  params->destroy_platform = nothing, params->destroy_platform_fns = nothing;
  auto& it = *params->platform_fns;
  it.get_device_count = [](auto, int* count, auto) { *count = 2; };
  it.create_device = [](auto, SE_CreateDeviceParams* asked, auto) {
    asked->device->ordinal = asked->ordinal;
  };
  it.create_stream_executor = create_executor;
  it.destroy_device = nothing, it.destroy_stream_executor = nothing;
  it.create_device_fns = nothing, it.destroy_device_fns = nothing;
  it.create_timer_fns = nothing, it.destroy_timer_fns = nothing;
}

void TF_InitKernel() {
  add_kernel("Neg", negate);
  add_kernel("Digamma", race);
  add_kernel("SoftmaxCrossEntropyWithLogits", race);
  add_kernel("SparseSoftmaxCrossEntropyWithLogits", race);
}
