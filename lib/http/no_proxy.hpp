// Decides whether a URL is reached without the environment's proxy, by the rules of Go's net/http,
// and so of kubectl. It is a pure function.
#pragma once

#include <string_view>

#include "lib/http/connection.hpp"

namespace tensor::http {

// `no_proxy` is the variable's value: names, addresses and CIDR ranges, separated by commas.
[[nodiscard]] bool bypasses_proxy(const Url& url, std::string_view no_proxy);

}  // namespace tensor::http
