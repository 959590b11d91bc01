// Implements `tensor-operator await-peers`, the init container that holds a Custom task back until
// its peers' DNS names resolve.
#pragma once

#include <string>

namespace tensor {

// Returns once the operator has listed the task's peers in `file`, and each one's name under
// `subdomain` resolves to the listed address.
void await_peers(const std::string& file, const std::string& subdomain);

}  // namespace tensor
