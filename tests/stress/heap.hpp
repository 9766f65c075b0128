// The host's heap, measured and made to fail. Linking this replaces the plain operator new.
#pragma once

#include <cstdint>

namespace tilemul::test {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool is_sanitized = true;
#else
inline constexpr bool is_sanitized = false;
#endif

// What all threads have allocated and not freed.
[[nodiscard]] std::int64_t heap_bytes();

// While it lives, this thread's operator new succeeds `allocations` times, and then throws.
class Ration {
 public:
  explicit Ration(std::int64_t allocations);
  ~Ration();

  Ration(const Ration&) = delete;
  Ration& operator=(const Ration&) = delete;
};

}  // namespace tilemul::test
