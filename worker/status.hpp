// Turns a TF_Status of TensorFlow's C API into a C++ exception, for the worker's start-up.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>

#include <tensorflow/c/c_api.h>

namespace tensor::worker {

using Status = std::unique_ptr<TF_Status, decltype(&TF_DeleteStatus)>;

// Runs the call, and throws std::runtime_error if it sets an error.
template <typename Call>
void checked(const std::string& failure, Call&& call) {
  const Status status(TF_NewStatus(), TF_DeleteStatus);
  call(status.get());
  if (TF_GetCode(status.get()) != TF_OK) {
    throw std::runtime_error(failure + ": " + TF_Message(status.get()));
  }
}

}  // namespace tensor::worker
