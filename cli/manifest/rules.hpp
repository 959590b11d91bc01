#pragma once

// The CRD's CEL rules, in C++. A test fails when the CRD has one that is missing here.

#include <string>

#include "lib/support/json_fwd.hpp"

namespace tensor::cli {

// Given a value of the right structure, with its defaults.
using Rule = bool (*)(const Json& self);

// By its text in the CRD. Null for one that is not mirrored.
[[nodiscard]] Rule find_rule(const std::string& text);

// The pattern is a POSIX extended regular expression.
[[nodiscard]] bool matches(const std::string& text, const std::string& pattern);

}  // namespace tensor::cli
