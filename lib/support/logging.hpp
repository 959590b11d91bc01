// Logs JSON lines to standard error, from any thread. Users' text cannot forge a line.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

namespace tensor::log {

using Fields = std::initializer_list<std::pair<std::string_view, std::string_view>>;

// Takes one of debug, info, warning, error and off.
void set_level(const std::string& level);

void debug(std::string_view message, Fields fields = {});
void info(std::string_view message, Fields fields = {});
void warning(std::string_view message, Fields fields = {});
void error(std::string_view message, Fields fields = {});

}  // namespace tensor::log
