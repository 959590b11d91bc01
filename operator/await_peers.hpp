#pragma once

#include <string>

namespace tensor {

// A Custom task's last init container. Returns once the operator has listed the task's peers in
// `file`, and each one's name under `subdomain` resolves to the listed address.
void await_peers(const std::string& file, const std::string& subdomain);

}  // namespace tensor
