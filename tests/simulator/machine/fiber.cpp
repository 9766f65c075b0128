// swapcontext() makes a system call for the signal mask at each switch, so x86-64 has a switch of its own.
#include "machine/fiber.hpp"

#include <sys/mman.h>

#include "core/text.hpp"

#if defined(__x86_64__)
// Pushes the registers that a callee must keep, exchanges stacks, and pops the other side's.
extern "C" void tilemul_switch_stack(void*** save, void** load);
asm(R"(
  .pushsection .text
  .globl tilemul_switch_stack
  .hidden tilemul_switch_stack
  .type tilemul_switch_stack, @function
tilemul_switch_stack:
  .irp register, rbp, rbx, r12, r13, r14, r15
  push %\register
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp register, r15, r14, r13, r12, rbx, rbp
  pop %\register
  .endr
  ret
  .popsection
)");
#endif

namespace tilemul::simulator {
namespace {

// The stack grows down towards a guard, which is a whole number of pages on any host.
constexpr std::size_t guard_bytes = std::size_t{64} << 10;
constexpr std::size_t mapping_bytes = std::size_t{256} << 10;

// Stacks whose tops were a power of two apart would all fall in the same cache sets.
std::size_t next_stagger_bytes() {
  constexpr std::size_t step_bytes = 1088;
  thread_local std::size_t count = 0;
  return count++ % 59 * step_bytes;
}

}  // namespace

Fiber::Fiber()
    : mapping_(static_cast<std::byte*>(mmap(nullptr, mapping_bytes, PROT_READ | PROT_WRITE,
                                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))),
      stack_bytes_(mapping_bytes - guard_bytes - next_stagger_bytes()) {
  if (mapping_ == MAP_FAILED) fail(ErrorCode::out_of_memory, "no room for a simulated thread's stack");
  mprotect(mapping_, guard_bytes, PROT_NONE);
}

Fiber::~Fiber() { munmap(mapping_, mapping_bytes); }

#if defined(__x86_64__)

void Fiber::start(void (*body)()) {
  constexpr int saved_registers = 6;
  auto* top = reinterpret_cast<void**>(mapping_ + guard_bytes + stack_bytes_);
  top[-1] = nullptr;  // The return address that `body` sees. It ends a backtrace.
  top[-2] = reinterpret_cast<void*>(body);
  inside_ = top - 2 - saved_registers;
}

void Fiber::resume() { tilemul_switch_stack(&outside_, inside_); }
void Fiber::suspend() { tilemul_switch_stack(&inside_, outside_); }

#else

void Fiber::start(void (*body)()) {
  getcontext(&inside_);
  inside_.uc_stack.ss_sp = mapping_ + guard_bytes;
  inside_.uc_stack.ss_size = stack_bytes_;
  makecontext(&inside_, body, 0);
}

void Fiber::resume() { swapcontext(&outside_, &inside_); }
void Fiber::suspend() { swapcontext(&inside_, &outside_); }

#endif

}  // namespace tilemul::simulator
