#pragma once

// One JSON object per line, on standard error. Users' text cannot forge a line.

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

namespace tensor::log {

using Fields = std::initializer_list<std::pair<std::string_view, std::string_view>>;

// One of debug, info, warning, error and off.
void set_level(const std::string& level);

void debug(std::string_view message, Fields fields = {});
void info(std::string_view message, Fields fields = {});
void warning(std::string_view message, Fields fields = {});
void error(std::string_view message, Fields fields = {});

}  // namespace tensor::log
