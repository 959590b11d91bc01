// InputError reports a fault in what the user gave us, such as a file, a flag or a field of a spec.
#pragma once

#include <stdexcept>

namespace tensor {

// The message is shown to the user, so it names the file or field, and the cause.
struct InputError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace tensor
