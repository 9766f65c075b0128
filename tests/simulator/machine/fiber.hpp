// A stack that a function can be suspended on. A fiber stays on the host thread that made it.
#pragma once

#include <cstddef>

#if !defined(__x86_64__)
#include <ucontext.h>
#endif

namespace tilemul::simulator {

class Fiber {
 public:
  Fiber();
  ~Fiber();
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  // The next resume() enters `body`, which must neither return nor throw. Whatever was suspended is abandoned
  // without being unwound.
  void start(void (*body)());

  void resume();   // From outside. Returns at the next suspend().
  void suspend();  // From inside.

 private:
#if defined(__x86_64__)
  using Context = void**;  // The stack pointer.
#else
  using Context = ucontext_t;
#endif

  std::byte* mapping_;
  std::size_t stack_bytes_;
  Context inside_{};
  Context outside_{};
};

}  // namespace tilemul::simulator
