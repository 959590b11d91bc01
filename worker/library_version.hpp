// The dynamic linker looks in the program first, so a function that the worker defines answers in
// the place of a library's. This finds the one that it replaced.
#pragma once

#include <dlfcn.h>

namespace tensor::worker {

template <class Function>
Function* library_version(Function* ours) {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(ours), &info);
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, info.dli_sname));
}

}  // namespace tensor::worker
