// Holds what the patches in this folder share. Most replace a function that libtensorflow calls, by
// defining one of the same name, because the dynamic linker looks in the program first. That fails
// in silence if the library changes, so each patch declares what it needs, for a check at start.
#pragma once

#include <algorithm>
#include <cstring>
#include <deque>
#include <stdexcept>
#include <vector>

#include <dlfcn.h>
#include <fmt/format.h>

namespace tensor::worker {

// Returns the mangled name of a function of ours, or "" if no library has one of that name.
template <class Function>
const char* symbol_of(Function ours) {
  void* address = nullptr;  // A pointer to a member function also starts with its address.
  std::memcpy(static_cast<void*>(&address), static_cast<const void*>(&ours), sizeof address);
  Dl_info info{};
  return dladdr(address, &info) != 0 && info.dli_sname != nullptr ? info.dli_sname : "";
}

// Returns the library's function that ours replaces.
template <class Function>
Function* library_version(Function* ours) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, symbol_of(ours)));
}

// A member function is called as a plain one whose first argument is the object.
template <class Class, class... Arguments>
auto* library_version(void (Class::*ours)(Arguments...)) {
  return reinterpret_cast<void (*)(Class*, Arguments...)>(dlsym(RTLD_NEXT, symbol_of(ours)));
}

// Declares one patch: the `harm` that it prevents, the symbols that it replaces, and perhaps a test
// of whether libtensorflow has called it by the time that the server is made.
struct Patch {
  const char* name;
  const char* harm;
  std::vector<const char*> symbols;
  bool (*has_effect)() = [] { return true; };
};

inline std::deque<Patch> patches;  // Each patch adds itself to these, before the server is made.

// Call this once the server is made. Throws std::runtime_error, which names the patch that failed.
inline void check_patches() {
  const auto exists = [](const char* symbol) { return dlsym(RTLD_NEXT, symbol) != nullptr; };
  for (const auto& [name, harm, symbols, has_effect] : patches) {
    if (std::ranges::all_of(symbols, exists) && has_effect()) continue;
    throw std::runtime_error(
        fmt::format("refusing to {}: this libtensorflow does not take the patch {}", harm, name));
  }
}

}  // namespace tensor::worker
