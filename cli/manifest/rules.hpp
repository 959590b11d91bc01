// Mirrors the CRD's CEL rules in C++, so that schema.cpp can validate a manifest with no API
// server. A test fails when the CRD has a rule that is missing here. None of it is thread-safe.
#pragma once

#include <string>

#include "lib/support/json_fwd.hpp"

namespace tensor::cli {

// A rule is given a value that has the right structure and its defaults.
using Rule = bool (*)(const Json& self);

// Finds a rule by its text in the CRD, or returns null.
[[nodiscard]] Rule find_rule(const std::string& text);

// Searches with RE2, whose syntax is that of the API server's patterns.
[[nodiscard]] bool matches(const std::string& text, const std::string& pattern);

}  // namespace tensor::cli
