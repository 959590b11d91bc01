// The dynamic linker looks in the program first, so a function that the worker defines answers in
// the place of a library's. This finds the one that it replaced.
#pragma once

#include <cstring>

#include <dlfcn.h>

namespace tensor::worker {

template <class Function>
Function* library_version(Function* ours) {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(ours), &info);
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, info.dli_sname));
}

// A member function is called as a plain one whose first argument is the object.
template <class Class, class... Arguments>
auto* library_version(void (Class::*ours)(Arguments...)) {
  void (*address)(Class*, Arguments...) = nullptr;
  std::memcpy(static_cast<void*>(&address), static_cast<const void*>(&ours), sizeof address);
  return library_version(address);
}

}  // namespace tensor::worker
