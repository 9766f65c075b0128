// A sanitizer has an allocator of its own, which the C library knows nothing of.
#include "stress/heap.hpp"

#include <malloc.h>

#include <cstdlib>
#include <new>

// NOLINTNEXTLINE(*-reserved-identifier, readability-identifier-naming)
extern "C" [[gnu::weak]] std::size_t __sanitizer_get_current_allocated_bytes();

namespace tilemul::test {
namespace {

constexpr std::int64_t unlimited = -1;
thread_local std::int64_t allocations_left = unlimited;

void* allocate(std::size_t bytes) {
  if (allocations_left == 0) return nullptr;
  if (allocations_left != unlimited) --allocations_left;
  return std::malloc(bytes);
}

}  // namespace

std::int64_t heap_bytes() {
  if (&__sanitizer_get_current_allocated_bytes != nullptr)
    return static_cast<std::int64_t>(__sanitizer_get_current_allocated_bytes());
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
}

Ration::Ration(std::int64_t allocations) { allocations_left = allocations; }
Ration::~Ration() { allocations_left = unlimited; }

}  // namespace tilemul::test

void* operator new(std::size_t bytes) {
  if (void* memory = tilemul::test::allocate(bytes)) return memory;
  throw std::bad_alloc();
}
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return tilemul::test::allocate(bytes);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
void operator delete(void* memory, const std::nothrow_t& /*tag*/) noexcept { std::free(memory); }
