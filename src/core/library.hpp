// A shared library opened at run time. It is never closed: its code may be on another thread's stack at exit.
#pragma once

#include <dlfcn.h>

#include <string>
#include <string_view>

#include "core/text.hpp"

namespace tilemul {

// Points `function` at the library's symbol. `remedy` ends the message if it is not there.
template <class Function>
void bind(void* library, Function*& function, const char* symbol, std::string_view remedy) {
  function = reinterpret_cast<Function*>(dlsym(library, symbol));
  if (function == nullptr) fail(ErrorCode::unavailable, "an installed library lacks ", symbol, "; ", remedy);
}

// Why dlopen() failed.
inline std::string loader_error() {
  const char* text = dlerror();  // NOLINT(concurrency-mt-unsafe): glibc keeps one for each thread.
  return text == nullptr ? "no reason given" : text;
}

}  // namespace tilemul
