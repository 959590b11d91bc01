#include "lib/support/version.hpp"

namespace tensor {

const char* release_version() { return TENSOR_VERSION; }

}  // namespace tensor
