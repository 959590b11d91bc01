// An op that stock TensorFlow lacks: Triple, of one int32.

#include <tensorflow/c/kernels.h>
#include <tensorflow/c/ops.h>

static void compute(void* kernel, TF_OpKernelContext* context) {
  TF_Status* status = TF_NewStatus();
  TF_Tensor* input = nullptr;
  TF_GetInput(context, 0, &input, status);
  TF_Tensor* output = TF_AllocateOutput(context, 0, TF_INT32, nullptr, 0, sizeof(int32_t), status);
  *static_cast<int32_t*>(TF_TensorData(output)) = 3 * *static_cast<int32_t*>(TF_TensorData(input));
  TF_DeleteTensor(input);
  TF_DeleteTensor(output);
  TF_DeleteStatus(status);
}

__attribute__((constructor)) static void register_triple(void) {
  TF_Status* status = TF_NewStatus();
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder("Triple");
  TF_OpDefinitionBuilderAddInput(op, "x: int32");
  TF_OpDefinitionBuilderAddOutput(op, "y: int32");
  TF_RegisterOpDefinition(op, status);
  TF_RegisterKernelBuilder("Triple",
                           TF_NewKernelBuilder("Triple", "CPU", nullptr, compute, nullptr), status);
  TF_DeleteStatus(status);
}
